"""The command line of train.py."""

from __future__ import annotations

import argparse

from deeppool.cli import job_options


def main() -> None:
    parser = argparse.ArgumentParser(
        usage=f"%(prog)s FILE.py:FUNCTION {job_options.SIZE} [options]",
        description="Train your own model across the cluster. Ctrl-C cancels the job.",
        allow_abbrev=False,
    )
    parser.add_argument("recipe", metavar="FILE.py:FUNCTION", help="returns a deeppool.Recipe")
    parser.add_argument(
        "--set",
        action="append",
        metavar="NAME=VALUE",
        help="an argument for the function: JSON, or else text",
    )
    job_options.add_job_options(parser)
    options = parser.parse_intermixed_args()
    arguments = job_options.parse_settings("--set", options.set)
    request = job_options.request_from(options, options.recipe, arguments)
    job_options.run(request, detach=options.detach, drawing=options.draw)
