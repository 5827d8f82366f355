"""Compiles what training loads, since users cannot write bytecode into the environment.

That takes a core for many seconds, so nodes that share a download cache share the result too.
"""

import fcntl
import hashlib
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

# Between them, these name the exact contents of every source file.
_CONTENTS = ("interpreter/conda-meta/*.json", "env/lib/*/site-packages/*.dist-info/RECORD")
_COMPILED = re.compile(r"(.*)/__pycache__/([^/.]+)\.cpython-\d+\.pyc")
_SOURCE_TIME = slice(8, 12)  # In the header, by PEP 552.
_KEPT = 8


def _key(home: Path) -> str:
    digest = hashlib.sha256(bytes(home))
    for file in sorted(file for pattern in _CONTENTS for file in home.glob(pattern)):
        digest.update(file.name.encode())
        if file.name == "RECORD":
            digest.update(b"".join(sorted(re.findall(rb"(?m)^.*\.py,.*$", file.read_bytes()))))
    return digest.hexdigest()[:20]


def _source_time(compiled: Path) -> bytes | None:
    parts = _COMPILED.fullmatch(str(compiled))
    source = Path(parts[1], f"{parts[2]}.py") if parts else None
    return int(source.stat().st_mtime).to_bytes(4, "little") if source and source.exists() else None


def _save(home: Path, archive: Path) -> None:
    partial = archive.with_suffix(".partial")
    with zipfile.ZipFile(partial, "w") as saved:
        for folder in ("interpreter", "env"):
            for file in (home / folder).rglob("*.pyc"):
                content = file.read_bytes()
                if content[_SOURCE_TIME] == _source_time(file):
                    saved.writestr(str(file.relative_to(home)), content)
    partial.replace(archive)
    for old in sorted(archive.parent.glob("*.zip"), key=lambda file: file.stat().st_mtime)[:-_KEPT]:
        old.unlink()


def _restore(home: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive) as saved:
        for name in saved.namelist():
            # Installers give each node's sources a time of their own.
            if source_time := _source_time(file := home / name):
                content = bytearray(saved.read(name))
                content[_SOURCE_TIME] = source_time
                file.parent.mkdir(exist_ok=True)
                file.parent.chmod(0o755)
                partial = file.with_suffix(".partial")
                partial.write_bytes(content)
                partial.chmod(0o644)
                partial.replace(file)


def ensure_compiled(home: Path, cache: Path, compile_here: Callable[[], object]) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    archive = cache / f"{_key(home)}.zip"
    with archive.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not zipfile.is_zipfile(archive):
            compile_here()
            _save(home, archive)
            return
    _restore(home, archive)
