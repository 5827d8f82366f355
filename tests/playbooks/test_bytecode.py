"""Bytecode that one node compiled, on another."""

import os
import py_compile
import shutil
import subprocess
import sys
from runpy import run_path

import pytest

from provision.assets import asset_folder

ensure_compiled = run_path(str(asset_folder("playbooks") / "module_utils/bytecode.py"))[
    "ensure_compiled"
]


@pytest.fixture
def install(tmp_path):
    """A new node's environment. Returns whether it had to compile."""
    home = tmp_path / "home"
    packages = home / "env/lib/python3/site-packages"

    def install(version, installed_at):
        shutil.rmtree(home, ignore_errors=True)
        (packages / "model.dist-info").mkdir(parents=True)
        (packages / "model.dist-info/RECORD").write_text(f"model.py,sha256={version},9\n")
        (source := packages / "model.py").write_text(f"print({version})\n")
        os.utime(source, (installed_at, installed_at))
        compiled = []
        ensure_compiled(
            home, tmp_path / "cache", lambda: compiled.append(py_compile.compile(source))
        )
        command = [sys.executable, "-BSvc", "import model"]
        done = subprocess.run(command, cwd=packages, capture_output=True, text=True)
        assert done.stdout == f"{version}\n"
        assert f"matches {source}" in done.stderr
        return bool(compiled)

    return install


def test_the_same_packages_are_compiled_once_and_others_anew(install):
    assert [install(1, 1000), install(1, 2000), install(2, 2000)] == [True, False, True]


def test_a_damaged_cache_is_made_again(install, tmp_path):
    install(1, 1000)
    (archive,) = tmp_path.glob("cache/*.zip")
    archive.write_bytes(archive.read_bytes()[:100])
    assert [install(1, 2000), install(1, 3000)] == [True, False]
