"""Turns the spec's `autostop` and `budget` into launch data and Ansible variables."""

import base64
import gzip
import math
from pathlib import Path

from provision.assets import asset_folder
from provision.spec import AutostopSpec

PROGRAMS = "/usr/local/lib/provision"
IDLE_UNIT = "/etc/systemd/system/provision-idle.service"
_ALLOWANCE_UNIT = "/etc/systemd/system/provision-allowance.service"
# However short `idle` is, `up` must have time to reach a new machine.
_LEAST_WAIT_FOR_SETUP = 180


def boot_script(autostop: AutostopSpec, deadline: float | None = None) -> str | None:
    """Arms the deadline at first boot, so that it holds even if setup never runs.

    `deadline` is the Unix time at which a running cluster, which this node joins, powers off.
    """
    if not autostop.after:
        return None
    first_line, _, rest = source("arm-deadline.sh").read_text().partition("\n")
    until = "" if deadline is None else f" {deadline:.0f}"
    return f"{first_line}\nset -- {autostop.after} unless-set{until}\n{rest}"


def idle_script(autostop: AutostopSpec) -> str | None:
    """Has a new machine power itself off when idle, until setup tells it its role."""
    if not autostop.idle:
        return None
    wait = max(autostop.idle, _LEAST_WAIT_FOR_SETUP)
    return f"""set -e
# Some clouds run launch data at every boot.
[ ! -e {PROGRAMS}/watch_idle.py ] || exit 0
{install_script("watch_idle.py")}
{_start_script(IDLE_UNIT, f"watch_idle.py {wait}", "on-failure", 10)}"""


def allowance_script(seconds: float) -> str | None:
    """Has a new machine power itself off after so long, unless the frontend's meter allows more."""
    if math.isinf(seconds):
        return None
    return f"""set -e
[ ! -e {_ALLOWANCE_UNIT} ] || exit 0
mkdir -p /var/lib/provision
{install_script("allowance.py")}
{_start_script(_ALLOWANCE_UNIT, f"allowance.py {seconds:.0f}", "always", 2)}"""


def _start_script(unit: str, command: str, restart: str, pause: int) -> str:
    return f"""cat > {unit} << END
[Service]
ExecStart={PROGRAMS}/{command}
Restart={restart}
RestartSec={pause}
[Install]
WantedBy=multi-user.target
END
systemctl --quiet enable {Path(unit).stem}
systemctl --no-block start {Path(unit).stem}
"""


def install_script(*programs: str) -> str:
    """Returns shell code that installs missing programs, compressed to fit in launch data."""
    lines = [f"mkdir -p {PROGRAMS}"]
    for name in programs:
        packed = base64.b64encode(gzip.compress(source(name).read_bytes(), mtime=0)).decode()
        unpack = f"echo {packed} | base64 -d | gunzip | install /dev/stdin {PROGRAMS}/{name}"
        lines.append(f"[ -e {PROGRAMS}/{name} ] || {unpack}")
    return "\n".join(lines)


def variables(autostop: AutostopSpec) -> dict[str, int]:
    return {"autostop_idle": autostop.idle or 0, "autostop_after": autostop.after or 0}


def source(name: str) -> Path:
    return asset_folder("playbooks") / "roles/autostop/files" / name
