"""What is taken from a node before its disk becomes an image."""

import sys
from runpy import run_path
from unittest.mock import Mock

import pytest

from provision.assets import asset_folder

SECRETS = ["://me:hunter2@", "/t/0123456789"]
URL = "https://me:hunter2@mirror.example/t/0123456789"
GONE = [
    "etc/ssh/ssh_host_ed25519_key",
    "etc/ssh/authorized_keys.ubuntu",
    "etc/munge/munge.key",
    "var/lib/munge/munged.seed",
    "home/ubuntu/.ssh/authorized_keys",
    "root/.ssh/authorized_keys",
    "var/cache/provision/pip/http/1",
    "var/lib/provision/deadline",
    "var/log/journal/id/system.journal",
]
EMPTIED = ["etc/machine-id", "var/log/auth.log", "var/log/apt/term.log"]
RECORDS = ["etc/environment", "opt/provision/interpreter/conda-meta/python.json"]


@pytest.fixture
def scrub(monkeypatch):
    monkeypatch.setitem(sys.modules, "ansible.module_utils.basic", Mock())
    return run_path(str(asset_folder("playbooks") / "roles/scrub/library/scrub.py"))["scrub"]


def test_keys_identity_logs_and_passwords_go_and_software_stays(scrub, tmp_path):
    root = tmp_path / "root"
    for name in [*GONE, *EMPTIED, *RECORDS, "etc/ssh/sshd_config"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(URL if name in RECORDS else "text")
    # A second name for the same blocks, as a disk's image has.
    (tmp_path / "blocks").hardlink_to(root / GONE[0])
    scrub(root, SECRETS)
    left = {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}
    assert left == {
        **dict.fromkeys(EMPTIED, ""),
        **dict.fromkeys(RECORDS, "https://mirror.example"),
        "etc/ssh/sshd_config": "text",
    }
    assert (tmp_path / "blocks").read_bytes() == bytes(4)
