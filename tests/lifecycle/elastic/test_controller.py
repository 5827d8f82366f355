"""What the autoscaler asks of Slurm's commands."""

import os

from provision.lifecycle.elastic.controller import Controller

# The last task of an array has the array's own id.
SQUEUE = """\
for word; do case $word in --format=*) format=${word#*=};; esac; done
echo "$format" | sed 's/%A/7/; s/%i/7_3/; s/%e/1700000000/'
"""


def test_one_task_of_an_array_is_requeued_or_held_without_the_others(tmp_path, monkeypatch):
    for name, script in {"squeue": SQUEUE, "scontrol": 'echo "$@" >> "$0.log"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    controller = Controller()
    (failed,), (running,) = controller.failed_jobs("gpu-1"), controller.running_jobs(["gpu-1"])
    assert controller.requeue(failed)
    assert controller.requeue(running, hold=True)
    assert (tmp_path / "scontrol.log").read_text() == "requeue 7_3\nrequeuehold 7_3\n"
