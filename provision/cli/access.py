"""Commands that run things on a cluster's nodes."""

import os
import sys
from typing import Annotated, NoReturn

import typer

from provision.cli import options
from provision.cli.output import print_json
from provision.errors import InputError

Node = Annotated[str, typer.Option("--node", metavar="NODE", help="The node to use.")]


def ssh(
    cluster: options.Which = None, node: Node = "frontend", cluster_id: options.Id = None
) -> None:
    """Open a shell on the frontend, or on another node."""
    from provision.api import connect

    _become(connect(cluster, id=cluster_id).ssh_command(node=node))


def execute(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] -- COMMAND",
            help="One quoted COMMAND is shell code; several words stay literal arguments.",
            show_default=False,
        ),
    ] = None,
    everywhere: Annotated[bool, typer.Option("--all", help="Run it on every node.")] = False,
    node: Node = "frontend",
    cluster_id: options.Id = None,
    as_json: options.Json = False,
) -> None:
    """Run a command on the frontend or on other nodes, and exit with its status."""
    from provision.api import connect

    names, command = words or [], context.obj.command
    if len(names) > 1 or not any(command):
        raise InputError("exec needs a command after `--`.", "Like: provision exec vgg -- sinfo")
    if everywhere and node != "frontend":
        raise InputError("--all and --node contradict each other.", "Keep one.")
    cluster = connect(names[0] if names else None, id=cluster_id)
    line = command[0] if len(command) == 1 else command
    if not (everywhere or as_json):
        # With a terminal, Ctrl-C reaches the command.
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
        _become(cluster.ssh_command(line, node=node, terminal=terminal))

    results = [*cluster.exec_all(line).values()] if everywhere else [cluster.exec(line, node=node)]
    if as_json:
        print_json(results)
    else:
        for result in results:
            for text, stream in ((result.stdout, sys.stdout), (result.stderr, sys.stderr)):
                for output_line in text.splitlines():
                    print(f"{result.node}: {output_line}", file=stream)
    raise typer.Exit(next((result.returncode for result in results if result.returncode), 0))


def _become(command: list[str]) -> NoReturn:
    os.execvp(command[0], command)
