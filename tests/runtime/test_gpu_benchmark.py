import re
import subprocess
import sys

import pytest

from deeppool import layout


@pytest.mark.parametrize("model", ["gpt-tiny", pytest.param("resnet50", marks=pytest.mark.slow)])
def test_it_gives_each_figure_on_a_cpu(model):
    tiny = ["--cpu", "--models", model, "--batches=4", "--second=gpt-tiny", "--seconds=0.05"]
    command = [sys.executable, "-m", "benchmarks.gpu", *tiny]
    # In the tests' own session, its background work would get next to no time.
    done = subprocess.run(
        command, cwd=layout.ROOT.parent, capture_output=True, text=True, start_new_session=True
    )
    ratios = re.findall(r"^(.+ / .+?) +(\d+\.\d{3})\b", done.stdout, re.M)
    assert [name for name, value in ratios if float(value) > 0] == [
        "ours / plain eager, step time",
        "ours / plain graphed, step time",
        "predicted / measured step time",
        *["step time with / without it"] * 2,
    ], done.stdout + done.stderr
    assert done.returncode == ("MISSED" in done.stdout)
    assert "without background work" not in done.stdout
