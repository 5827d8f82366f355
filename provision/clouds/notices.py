"""What both vendors' clouds tell the user."""

from provision.events import Emit, Event, Notice

SPOT_FALLBACK = " `spot_fallback: true` allows on-demand nodes."


def once_each(emit: Emit) -> Emit:
    """For what every attempt of a failover, or every poll, would say again."""
    said: list[Event] = []

    def emit_once(event: Event) -> None:
        if event not in said:
            said.append(event)
            emit(event)

    return emit_once


def identity_displaced(key: str) -> Notice:
    return Notice(
        f"Only compute nodes get `cloud.{key}`: the frontend launches nodes, and has an identity "
        "of its own for that. Read your buckets from a job, such as with `srun`."
    )
