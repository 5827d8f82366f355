#!/usr/bin/env python3
"""Train a small GPT across the cluster, from any node. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from deeppool.cli.exits import run_main
from deeppool.cli.gpt import main

if __name__ == "__main__":
    run_main(main)
