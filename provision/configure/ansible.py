"""Runs the playbook through ansible-runner."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from provision.assets import asset_folder
from provision.configure.ansible_events import Listener
from provision.errors import SetupError, TaskFailure
from provision.events import Emit, Notice
from provision.files import write_private

# ansible-runner saves its environment to disk, so cloud credentials must stay out of it. The
# user's own Ansible settings stay out too.
_PASSED_ON = ("HOME", "USER", "LOGNAME", "PYTHONPATH", "LD_LIBRARY_PATH", "AWX_ISOLATED_DATA_DIR")
_SET_BY_RUNNER = ("ANSIBLE_CALLBACK_PLUGINS", "ANSIBLE_STDOUT_CALLBACK")
LAUNCHER = Path(__file__).with_name("ansible_process.py")
# Logged in as root from the start, a node runs one Python and not a second for `become`.
AS_ROOT = {"ansible_become": False, "ansible_python_interpreter": "sudo -nH /usr/bin/python3"}
_ATTEMPTS = 3

# Calls its argument with each node's name, once that node may be logged in to.
Usher = Callable[[Callable[[str], None]], None]


def run_playbook(
    inventory: dict[str, Any],
    nodes: Collection[str],
    ssh_config: Path,
    log: Path,
    emit: Emit,
    on_change: Callable[[str], None],
    *,
    playbook: str = "site.yml",
    tags: Sequence[str] = (),
    usher: Usher | None = None,
) -> dict[str, int]:
    """Returns how many tasks changed each node. A whole run ends with the user's own playbook.

    With an `usher`, Ansible starts while the nodes boot. An error of the usher's ends the run.
    """
    write_private(log, "")
    ours = _Playbook(asset_folder("playbooks") / playbook, tags, is_ours=True)
    own = None if tags else users_playbook(inventory)
    # Under /tmp because the paths of ssh's control sockets must be short.
    with (
        TemporaryDirectory(prefix="provision-", dir="/tmp") as scratch,
        log.open("a", encoding="utf-8") as log_file,
    ):
        listener = Listener(log_file, emit, on_change)
        run = partial(_run, Path(scratch), inventory, ssh_config, listener)
        try:
            status = run(ours, usher)
            # Ours are idempotent, so another run only goes on from where the connection dropped.
            for _ in range(_ATTEMPTS - 1):
                if lost := listener.take_lost_connections():
                    emit(Notice(f"Lost the connection to {', '.join(lost)}. Going on."))
                    status = run(ours)
            # A play that matched no host counts as a success for Ansible.
            is_done = status == 0 and listener.finished == set(nodes)
            if is_done and own:
                # Nodes that the frontend adds by itself must leave the frontend as it is.
                limit = "slurm_compute" if inventory["all"]["vars"].get("cluster_joining") else None
                is_done = run(_Playbook(own, (), is_ours=False, limit=limit)) == 0
        finally:
            _close_connections(Path(scratch))
    if listener.failures or not is_done:
        tail = "\n".join(log.read_text(encoding="utf-8").splitlines()[-15:])
        unexplained = TaskFailure("this computer", "ansible-playbook", tail)
        raise SetupError(listener.failures or [unexplained], log)
    return {node: listener.changes[node] for node in nodes}


def users_playbook(inventory: dict[str, Any]) -> Path | None:
    named = inventory["all"]["vars"].get("software_playbook")
    return Path(named["__ansible_unsafe"]) if named else None


@dataclass(frozen=True)
class _Playbook:
    path: Path
    tags: Sequence[str]
    is_ours: bool
    limit: str | None = None


def _run(
    scratch: Path,
    inventory: dict[str, Any],
    ssh_config: Path,
    listener: Listener,
    playbook: _Playbook,
    usher: Usher | None = None,
) -> int:
    from ansible_runner import Runner, RunnerConfig  # Slow to load, and only `up` needs it.

    gates = scratch / "gates"
    gates.mkdir(exist_ok=True)
    variables = inventory["all"]["vars"] | (AS_ROOT if playbook.is_ours else {})
    variables |= {"login_gates": str(gates)} if usher else {}
    everyone = inventory["all"] | {"vars": variables}
    write_private(scratch / "inventory.json", json.dumps({"all": everyone}))
    config = RunnerConfig(
        private_data_dir=str(scratch),
        project_dir=str(scratch),
        playbook=str(playbook.path),
        tags=",".join(playbook.tags) or None,
        inventory=[
            str(asset_folder("inventories") / "defaults.yml"),
            str(scratch / "inventory.json"),
        ],
        limit=playbook.limit,
        extravars={"install_pace": "linear"} if _frontend_may_reboot(inventory) else None,
        settings={"suppress_output_file": True, "pexpect_timeout": 0.1},
        quiet=True,
    )
    config.prepare()
    kept = {name: config.env[name] for name in _PASSED_ON + _SET_BY_RUNNER if name in config.env}
    config.env = kept | _environment(scratch, ssh_config)
    # A user's playbook runs as they know it, since not every module gets along with Mitogen.
    config.env |= mitogen_settings() if playbook.is_ours else {}
    # Not found through PATH, which lacks our environment in a notebook's kernel.
    config.command[:1] = [sys.executable, "-P", str(LAUNCHER)]

    interrupted, ended = threading.Event(), threading.Event()
    runner = Runner(config, event_handler=listener, cancel_callback=interrupted.is_set)
    crashes: list[Exception] = []

    def run() -> None:
        try:
            runner.run()
        except Exception as error:
            crashes.append(error)
        finally:
            ended.set()

    # In a thread, so that Ctrl-C ends Ansible too instead of leaving it running.
    threading.Thread(target=run, daemon=True).start()
    try:
        if usher:
            usher(lambda node: (gates / node).touch())
        ended.wait()
    finally:
        interrupted.set()
        ended.wait(10)
    if crashes:
        raise crashes[0]
    return int(runner.rc)


def _frontend_may_reboot(inventory: dict[str, Any]) -> bool:
    """It does for some GPU drivers, which would cut off nodes that are in the middle of a task."""
    frontends = inventory["all"]["children"]["slurm_frontend"]["hosts"].values()
    return any(frontend.get("node_gpu_count") for frontend in frontends)


def _environment(scratch: Path, ssh_config: Path) -> dict[str, str]:
    ssh_options = ["-F", str(ssh_config), "-oControlMaster=auto", "-oControlPersist=5m"]
    return {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # Or Ansible's workers crash on macOS.
        "ANSIBLE_CONFIG": str(asset_folder("playbooks") / "ansible.cfg"),
        "ANSIBLE_HOME": str(scratch),
        "ANSIBLE_SSH_ARGS": shlex.join(ssh_options),
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(scratch / "ssh"),
    }


def mitogen_settings() -> dict[str, str]:
    """It keeps one Python running on each node, where Ansible would start one for each step."""
    package = find_spec("ansible_mitogen")
    assert package and package.origin
    return {
        "ANSIBLE_STRATEGY": "mitogen_linear",
        "ANSIBLE_STRATEGY_PLUGINS": str(Path(package.origin).with_name("plugins") / "strategy"),
        "ANSIBLE_DEPRECATION_WARNINGS": "false",
    }


def _close_connections(scratch: Path) -> None:
    for control_socket in (scratch / "ssh").glob("*"):
        command = ["ssh", "-F", os.devnull, "-S", str(control_socket), "-O", "exit", "node"]
        subprocess.run(command, capture_output=True, check=False)
