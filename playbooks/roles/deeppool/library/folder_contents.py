"""Puts files into a folder in a user's home, and removes those that an earlier call put there."""

import json
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

_MANIFEST = ".installed.json"


@contextmanager
def _acting_as(user: pwd.struct_passwd) -> Iterator[None]:
    """So that no link in their home can lead root elsewhere. `become_user` takes a second."""
    uid, gid, groups = os.geteuid(), os.getegid(), os.getgroups()
    os.setgroups([])
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)
        os.setgroups(groups)


def _fill(folder: Path, sources: dict[str, str], check_only: bool) -> bool:
    manifest = folder / _MANIFEST
    earlier = json.loads(manifest.read_text())["files"] if manifest.exists() else []
    stale = [folder / name for name in earlier if name not in sources]
    wanted = {folder / name: text.encode() for name, text in sources.items()}
    wanted[manifest] = json.dumps({"version": 1, "files": sorted(sources)}).encode()
    differing = [p for p, content in wanted.items() if not p.exists() or p.read_bytes() != content]

    if not check_only:
        for path in stale:
            path.unlink(missing_ok=True)
        for path in differing:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{path.name}.partial")
            partial.write_bytes(wanted[path])
            partial.chmod(0o755 if wanted[path].startswith(b"#!") else 0o644)
            partial.replace(path)
    return bool(differing)


def main() -> None:
    text = {"type": "str", "required": True}
    # Long texts stay out of the journal.
    files = {"type": "dict", "required": True, "no_log": True}
    module = AnsibleModule(
        argument_spec={"user": text, "path": text, "files": files}, supports_check_mode=True
    )
    given = module.params
    user = pwd.getpwnam(given["user"])
    with _acting_as(user):
        changed = _fill(Path(user.pw_dir, given["path"]), given["files"], module.check_mode)
    module.exit_json(changed=changed)


if __name__ == "__main__":
    main()
