"""The command line of plan.py."""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

from deeppool import files, planning
from deeppool.cli.job_options import parse_limit
from deeppool.errors import BadInput
from deeppool.planning.search import DEFAULT_LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Plan from a stored profile. It needs neither a cluster nor PyTorch.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("profile", type=Path, help="a file that a burst-parallel job left in profiles/")
    add("gpus", type=int)
    add("global_batch", type=int)
    add(
        "limit", nargs="?", default=str(DEFAULT_LIMIT), help="on amplification, or DP (%(default)s)"
    )
    add("--bandwidth", type=float, metavar="MB/S", help="in place of the measured one")
    add("--latency", type=float, metavar="MICROSECONDS", help="in place of the measured one")
    add("--memory", type=float, metavar="GIB", help="of one device, in place of the measured one")
    add("--draw", type=Path, metavar="FILE.svg")
    add("--json", action="store_true")
    options = parser.parse_args()

    profile = files.read_record(options.profile.expanduser(), planning.Profile)
    profile = dataclasses.replace(profile, link=_link(profile.link, options))
    if options.memory is not None:
        if not 0 < options.memory < 2**20:
            raise BadInput(f"--memory is a device's GiB, like 16; got {options.memory:g}.")
        if not any(layer.resident_bytes for layer in profile.layers):
            raise BadInput(f"{options.profile} has no sizes. Run a burst job for a new profile.")
        profile = dataclasses.replace(profile, memory_bytes=int(options.memory * 2**30))
    size, limit = (options.gpus, options.global_batch), parse_limit(options.limit)
    if limit is None:
        plan = planning.data_parallel_plan(profile, *size)
    else:
        plan = planning.best_plan(profile, *size, limit)
    print(
        json.dumps(dataclasses.asdict(plan), indent=1) if options.json else planning.tabulate(plan)
    )
    if options.draw is not None:
        options.draw.expanduser().write_text(planning.draw(plan), encoding="utf-8")


def _link(measured: planning.Link | None, options: argparse.Namespace) -> planning.Link | None:
    changes: dict[str, Any] = {}
    if options.latency is not None:
        changes.update(latency_us=options.latency, reduce_latency_us=options.latency)
    if options.bandwidth is not None:
        changes.update(bandwidth=options.bandwidth, reduce_bandwidth=options.bandwidth)
    if measured is not None:
        return dataclasses.replace(measured, **changes)
    if changes and None in (options.latency, options.bandwidth):
        raise BadInput("This profile has no link, so give both --bandwidth and --latency.")
    return planning.Link(**changes) if changes else None
