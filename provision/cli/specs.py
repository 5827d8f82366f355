"""Commands that work on specs alone, offline."""

import json
import re
import sys
from typing import Annotated

import typer

from provision.assets import asset_folder
from provision.cli import options
from provision.cli.output import print_json
from provision.errors import InputError

# A name without a password is usually a token.
_CREDENTIALS = re.compile(r'(https?://(?:[^\s"/:@]*:)?)[^\s"/]*@')


def example(
    cloud: Annotated[str, typer.Argument(metavar="CLOUD", help="aws, gce or local.")] = "local",
) -> None:
    """Print a spec to start from."""
    examples = {file.stem: file for file in sorted(asset_folder("configs").glob("*.yaml"))}
    if cloud not in examples:
        raise InputError(f"There is no example for {cloud!r}.", f"Use {' or '.join(examples)}.")
    # The editor's hint names a file beside the original.
    lines = examples[cloud].read_text().splitlines()
    print("\n".join(line for line in lines if "$schema" not in line))


def validate(spec: options.Spec, as_json: options.Json = False) -> None:
    """Check a spec offline. With --json, print it with its defaults filled in."""
    from provision.lifecycle.validate import validate as check

    checked, _ = check(spec)
    if as_json:
        whole = json.dumps(checked.model_dump(mode="json"))
        shown = _CREDENTIALS.sub(r"\1***@", whole)
        print_json(json.loads(shown))
        if shown != whole:
            print("Passwords in URLs are shown as ***.", file=sys.stderr)
    else:
        count = sum(group.max_count for group in checked.compute.values())
        bound = "up to " * any(group.is_elastic for group in checked.compute.values())
        nodes = f"{bound}{count} compute node{'s' * (count != 1)}"
        print(f"{spec} is valid: {checked.name}, a frontend and {nodes} on {checked.cloud.kind}.")


def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    from provision.spec.reference import json_schema

    print_json(json_schema())
