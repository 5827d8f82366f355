"""Reads a spec from a file, a dict or a model, and says where its mistakes are."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from provision.errors import InputError, KeyPath, Problem, SpecError
from provision.spec.conflicts import conflicts
from provision.spec.explain import explain
from provision.spec.local_paths import anchor_paths
from provision.spec.models import CloudSpec, ClusterSpec
from provision.spec.named_files import anchor_files, expand_home
from provision.spec.outline import CLOUDS
from provision.spec.rules import broken_rules
from provision.spec.text import Parsed, parse_file
from provision.spec.values import suggest

SpecSource = str | os.PathLike[str] | Mapping[str, Any] | ClusterSpec


@dataclass(frozen=True)
class Origin:
    """The file that a spec came from, if any."""

    file: str | None = None
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def error(self, problems: Iterable[Problem]) -> SpecError:
        line_of = Parsed(lines=dict(self.lines)).line_of
        located = [
            # A mistake in another file, such as a site profile, has its place already.
            p if p.file else replace(p, file=self.file, line=p.line or line_of(p.path))
            for p in problems
        ]
        return SpecError(sorted(located, key=lambda p: (p.file != self.file, p.line or 0)))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Adds file and line to mistakes that are found later, such as by the cloud."""
        try:
            yield
        except SpecError as error:
            if self.file is None:
                raise
            located = self.error(error.problems)
            for note in getattr(error, "__notes__", []):
                located.add_note(note)
            raise located from None


def load_spec(source: SpecSource) -> ClusterSpec:
    """Reads and checks a spec offline. Raises `SpecError` with every mistake in it."""
    return read_spec(source)[0]


def cloud_settings(kind: str, **keys: str | None) -> CloudSpec:
    """A `cloud` section from command-line options."""
    if kind not in CLOUDS:
        raise InputError(f"{kind!r} is not a supported cloud.", suggest(kind, CLOUDS))
    given = {key: value for key, value in keys.items() if value}
    if foreign := given.keys() - CLOUDS[kind].model_fields.keys():
        raise InputError(f"--{min(foreign)} does not apply to {kind}.", "Leave it out.")
    try:
        return ClusterSpec.model_validate(
            {"name": "any", "cloud": {"kind": kind, **given}, "compute": {}}
        ).cloud
    except ValidationError as error:
        raise SpecError(explain(error)) from None


def read_spec(source: SpecSource) -> tuple[ClusterSpec, Origin]:
    file, folder = None, Path.cwd()
    if isinstance(source, ClusterSpec):
        parsed = Parsed(source.model_dump(mode="json"))
    elif isinstance(source, Mapping):
        parsed = Parsed(dict(source))
    else:
        file = os.fspath(source)
        path = expand_home(file)
        folder = path.absolute().parent
        with Origin(file).locating():
            parsed = parse_file(path)
    origin = Origin(file, parsed.lines)
    if not isinstance(parsed.data, dict):
        cure = "Start from what `provision example local` prints."
        raise origin.error([Problem((), "The file holds no `key: value` lines.", cure)])
    return _validate(parsed, origin, folder), origin


def _validate(parsed: Parsed, origin: Origin, folder: Path) -> ClusterSpec:
    # JSON has no comments, so editors find the schema through this key.
    data = {key: value for key, value in parsed.data.items() if key != "$schema"}
    problems = [*parsed.problems, *broken_rules(data), *anchor_files(data, folder)]
    problems += anchor_paths(data, folder)
    try:
        spec = ClusterSpec.model_validate(data)
        problems += conflicts(spec)
    except ValidationError as error:
        reported = {problem.path for problem in problems}
        problems += [problem for problem in explain(error) if problem.path not in reported]
    if problems:
        raise origin.error(problems)
    return spec
