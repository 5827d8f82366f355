"""Makes sure that no failure ends without a word on the machines that it leaves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from provision.clouds import Cloud, open_cloud
from provision.errors import DeclinedError, ProvisionError
from provision.lifecycle.cost import Cost, current_cost
from provision.lifecycle.locate import destroy_command_for
from provision.lifecycle.plan import alive
from provision.lifecycle.state import Record


@contextmanager
def reminding_of_machines(
    cloud: Cloud, record: Record, command: str, at_most: Cost | None = None
) -> Iterator[None]:
    """Adds a note to any exception, Ctrl-C included. Tracebacks and our own views show it.

    `at_most` is the cost to name if the cloud can no longer be asked.
    """
    was_saved = record.is_saved
    try:
        yield
    except DeclinedError:
        raise
    except BaseException as error:
        # A record is forgotten only once nothing is left.
        if record.is_saved or not was_saved:
            error.add_note(_reminder(cloud, record, command, at_most))
        raise


def _reminder(cloud: Cloud, record: Record, command: str, at_most: Cost | None) -> str:
    try:
        machines = alive(cloud.machines(record.identity))
    except (ProvisionError, KeyboardInterrupt):
        machines = []
    # None listed proves nothing just after a launch.
    left = f"may still have machines billing on {cloud.place}"
    if machines:
        running = sum(machine.state in ("pending", "running") for machine in machines)
        left = (
            f"still has {running} running and {len(machines) - running} stopped machines on "
            f"{cloud.place}, costing {current_cost(cloud.prices, machines)}"
        ).replace(" and 0 stopped", "")
    elif at_most and at_most.per_hour:
        left += f", costing up to {replace(at_most, has_spot=False)}"
    lines = [f"The cluster {record.spec.name!r} {left}.", f"  To carry on:  {command}"]
    if not command.startswith("provision destroy"):
        lines.append(f"  To remove it: {destroy_command_for(record)}")
    return "\n".join(lines)


def what_bills(record: Record) -> str:
    name, cost = record.spec.name, "so it may be billing"
    try:
        cloud = open_cloud(record.spec.cloud)
        if machines := alive(cloud.machines(record.identity)):
            cost = f"costing {current_cost(cloud.prices, machines)}"
    except (ProvisionError, KeyboardInterrupt):
        pass
    return (
        f"The cluster {name!r} is still on {record.spec.cloud.place}, {cost}.\n"
        f"  To remove it: {destroy_command_for(record)}"
    )


@contextmanager
def saying_what_bills(record: Record) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        is_said = any("The cluster " in note for note in getattr(error, "__notes__", []))
        if record.is_saved and not is_said:
            error.add_note(what_bills(record))
        raise
