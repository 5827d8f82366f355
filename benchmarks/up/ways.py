"""Ways of running the same playbooks. Each is timed from Ansible's start, on nodes that answer."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.up.clusters import Bench, Live, live_cluster, timed
from provision.assets import asset_folder
from provision.configure.ansible import AS_ROOT, LAUNCHER, mitogen_settings, run_playbook
from provision.configure.inventory import build_inventory
from provision.events import ignore
from provision.lifecycle import access
from provision.lifecycle.setup import node_of
from provision.remote import Keys, openssh
from provision.remote.jump import SharedJump


@dataclass(frozen=True)
class Stage:
    """Booted nodes, and a folder with a copy of all that Ansible needs."""

    live: Live
    folder: Path
    round_trip: float

    def arguments(self, variables: Mapping[str, object]) -> list[str]:
        return [
            f"--inventory={self.folder}/inventories/defaults.yml",
            f"--inventory={self.folder}/inventory.json",
            f"--extra-vars={json.dumps(variables)}",
            f"--ssh-common-args=-F {self.folder}/ssh_config",
            f"{self.folder}/playbooks/site.yml",
        ]

    def settings(self, config: str) -> dict[str, str]:
        return {
            "ANSIBLE_CONFIG": str(self.folder / config),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.folder / "ssh"),
            "LC_ALL": "C.UTF-8",
        }

    def time(self, command: list[str], settings: Mapping[str, str] = {}) -> float:
        return timed(command, self.round_trip, {**os.environ, **settings}).seconds


def seconds(way: Callable[[Stage], float], bench: Bench, round_trip: float = 0) -> float:
    with bench.cluster("--no-setup"), live_cluster() as live:
        access.wait_for_ssh(live.cloud, live.record, live.connections, ignore)
        spec, folder = live.record.spec, Path(mkdtemp(dir=bench.spec.parent))
        nodes = [node_of(machine) for machine in live.machines]
        inventory = build_inventory(spec, nodes, live.cloud.mirrors(spec), None)
        (folder / "inventory.json").write_text(json.dumps(inventory))
        (folder / "empty.cfg").touch()
        for name in ("playbooks", "inventories", "runtime"):
            shutil.copytree(asset_folder(name), folder / name)
        for file in (live.record.keys.private_key, live.record.keys.known_hosts, LAUNCHER):
            shutil.copy(file, folder)
        openssh.write_config(Keys(folder), live.connections.targets.values())
        return way(Stage(live, folder, round_trip))


def as_up_does(stage: Stage) -> float:
    return stage.time([sys.executable, "-m", __name__, str(stage.folder)])


def stock(stage: Stage) -> float:
    arguments = stage.arguments({"ansible_pipelining": False})
    command = [sys.executable, "-m", "ansible.cli.playbook", *arguments]
    return stage.time(command, stage.settings("empty.cfg"))


def pipelining(stage: Stage) -> float:
    command = [sys.executable, "-m", "ansible.cli.playbook", *stage.arguments({})]
    return stage.time(command, stage.settings("playbooks/ansible.cfg"))


def mitogen(stage: Stage, pace: str = "free") -> float:
    arguments = stage.arguments(AS_ROOT | {"install_pace": pace})
    command = [sys.executable, "-P", str(LAUNCHER), *arguments]
    return stage.time(command, stage.settings("playbooks/ansible.cfg") | mitogen_settings())


def mitogen_in_step(stage: Stage) -> float:
    return mitogen(stage, "linear")


def mitogen_on_frontend(stage: Stage) -> float:
    """With the upload, but without installing Ansible there, which an image could hold."""
    folder, home = stage.folder, "/tmp/ansible"
    ssh = ["ssh", "-F", str(access.ssh_config(stage.live.connections)), "frontend"]
    packages = [f"{name}=={version(name)}" for name in ("ansible-core", "mitogen")]
    pip = ["/opt/provision/env/bin/python3", "-m", "pip", "install", "-q", "--ignore-installed"]
    mirrors = stage.live.cloud.mirrors(stage.live.record.spec)
    pip += [f"--index-url={mirrors.pip_index}"] if mirrors.pip_index else []
    pip += ["--cert=/etc/ssl/certs/ca-certificates.crt", f"--target={home}"]
    installing = timed([*ssh, shlex.join([*pip, *packages])]).seconds
    print(f"  (installing Ansible on the frontend took {installing:.1f} s more)")

    # From there the nodes are reached directly.
    config = (folder / "ssh_config").read_text().splitlines(keepends=True)
    (folder / "ssh_config").write_text("".join(x for x in config if "ProxyCommand" not in x))
    settings = stage.settings("playbooks/ansible.cfg") | mitogen_settings()
    settings["ANSIBLE_STRATEGY_PLUGINS"] = f"{home}/ansible_mitogen/plugins/strategy"
    run = [
        *("env", f"PYTHONPATH={home}", *(f"{name}={value}" for name, value in settings.items())),
        *(pip[0], "-P", str(folder / LAUNCHER.name), *stage.arguments(AS_ROOT)),
    ]
    there = shlex.quote(str(folder))
    remote = f"mkdir -p {there} && tar -xzC {there} && {shlex.join(run)}"
    send = f"tar -czC {there} --exclude=__pycache__ . | {shlex.join([*ssh, remote])}"
    return stage.time(["sh", "-c", send])


def _run_as_up_does(folder: Path) -> None:
    inventory = json.loads((folder / "inventory.json").read_text())
    nodes = [name for group in inventory["all"]["children"].values() for name in group["hosts"]]
    with SharedJump(folder / "ssh_config") as jump:
        jump.open()
        run_playbook(inventory, nodes, jump.config, folder / "log", ignore, lambda _: None)


if __name__ == "__main__":
    _run_as_up_does(Path(sys.argv[1]))
