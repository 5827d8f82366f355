"""`python -m benchmarks.deeppool`. Exits with 1 if a target is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.deeppool import memory, planner, slow_link, speed
from benchmarks.deeppool.contenders import BURST, DDP, OURS, Setting
from benchmarks.deeppool.workers import on_workers
from benchmarks.targets import Targets

PARTS = ("planner", "memory", "speed", "gpt", "link")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.deeppool", description=__doc__)
    add = parser.add_argument
    add("--only", choices=PARTS)
    add("--workers", type=int, default=2)
    add("--model", default="vgg16")
    add("--image-size", type=int, default=224)
    add("--batch", type=int, default=2, help="the global batch")
    add("--gpt", default="gpt-tiny", help="the model of the part `gpt`")
    add("--gpt-batch", type=int, default=32)
    add("--link", default="1gbit", help="the rate of the part `link`, which needs root and tc")
    add("--limit", type=float, default=2.0, help="on amplification")
    add("--rounds", type=int, default=17, help="steps of each contender")
    add(
        "--upstream",
        type=Path,
        metavar="FOLDER",
        help="compare with upstream's vgg16_a100_plans.json and vgg16_a100_profile.json in it",
    )
    options = parser.parse_args()

    targets = Targets()
    parts = [options.only] if options.only else PARTS
    if "planner" in parts:
        planner.run(targets, options.upstream)
    setting = Setting(options.model, options.image_size, options.batch, options.limit)
    if parts not in (["planner"], ["gpt"]):
        print(f"{options.workers} workers, {setting}", flush=True)
    with tempfile.TemporaryDirectory() as profiles:
        if "memory" in parts:
            memory.run(setting, options.workers, targets, Path(profiles))
        if "speed" in parts:
            speed.run(setting, options.workers, options.rounds, targets, Path(profiles))
        if "gpt" in parts:
            gpt = Setting(options.gpt, 0, options.gpt_batch, options.limit)
            duel = speed.duel, gpt, [DDP, OURS], options.rounds, Path(profiles)
            theirs, ours = on_workers(options.workers, *duel)[0]
            targets.check_ratios(f"{options.gpt}: {OURS} / DDP, throughput", theirs, ours, 0.95)
        if "link" in parts and not slow_link.is_possible():
            print("The slow link needs root and tc, so it is left out.")
        elif "link" in parts:
            # The cache would take this link for the loopback, since the host is the same.
            duel = speed.duel, setting, [OURS, BURST], options.rounds, Path(profiles, "link")
            plain, burst = on_workers(2, *duel, link=options.link)[0]
            targets.check_ratios(f"{options.link}: burst / {OURS}, throughput", plain, burst, 1.5)
    return int(targets.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
