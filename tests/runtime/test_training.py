"""Real training through the scripts, on a fake of Slurm."""

import json
import os
import re
import signal

import pytest
import torch

import deeppool
from deeppool import classifier
from deeppool.models import VGG
from tests.runtime import cases
from tests.runtime.harness import wait_until
from tests.runtime.ranks import on_ranks

ASLEEP = "IDLE+CLOUD+POWERED_DOWN"


def losses_in(output):
    found = re.findall(r"^step \d+/\d+  loss (\d+\.\d{4})  \d+\.\d samples/s$", output, re.M)
    return [float(loss) for loss in found]


def test_a_burst_vgg_job_keeps_deeppools_lines_and_files(cluster):
    coordinator = cluster.coordinator("--c10dBackend=gloo", GLOO_SOCKET_IFNAME="elsewhere0")
    output = cluster.vgg(2, 3, 5, "--steps=3", "--save=w.pt", "--draw=plan.svg").finish()

    name = "vgg11_2_3_5.0"
    assert f"Training {name} on 2 devices: gpu-1, gpu-2 (gloo)\n" in output
    assert re.search(r"^classifier\.6 +[12] ", output, re.M) and "Predicted: " in output
    assert f"A training job {name} is completed (3 iters, " in output
    assert len(losses_in(output)) == 3
    VGG("vgg11", 32, 10).load_state_dict(torch.load(cluster.folder / "w.pt", weights_only=True))
    assert "classifier.6" in (cluster.folder / "plan.svg").read_text()
    coordinator.read_until(f"Training for {name} is completed entirely.")
    assert "is completed entirely." in cluster.log("coordinator.out")
    for rank in (0, 1):
        assert f"Training job <{name}> is finished." in cluster.log(f"runtime{rank}.out")
    assert (cluster.root / "runtimeResult.data").read_text().split()[:2] == ["3", "2"]
    assert cluster.jobs() == []
    assert cluster.processes() == [coordinator.process.pid]
    assert "is completed (3 iters, " in cluster.client("follow", 1).finish()

    token_file = cluster.root / "run/token"
    assert token_file.stat().st_mode & 0o777 == 0o600
    token = re.search("[0-9a-f]{64}", token_file.read_text())[0]
    assert not any(token in log.read_text() for log in (cluster.root / "logs").iterdir())

    cluster.occupy("gpu-1")
    assert "Queued job 2." in cluster.client(f"{name}.json").finish()


def test_a_script_trains_its_own_model_on_unlike_nodes(make_cluster):
    cluster = make_cluster(1, 2)
    output = cluster.start("examples/own_model.py", PYTHONPATH=str(cluster.root)).finish()
    assert "Training ring_3_64_2.0 on 3 devices: gpu-1, gpu-2 (gloo)" in output
    assert float(re.search(r"Validation\(step=165, .*accuracy=([\d.]+)", output)[1]) > 0.9


def test_a_job_wakes_nodes_and_resumes_after_losing_a_worker_and_then_a_node(cluster):
    cluster.write_config([])
    for node in ("gpu-1", "gpu-2"):
        cluster.set_state(node, ASLEEP)
    (gate := cluster.folder / "gate").touch()
    size = (2, 6, "--steps=12", "--set=gate=gate", "--set=at=4")
    client = cluster.train("gated", *size, "--checkpoint=job.ckpt", "--checkpoint-every=3")
    client.read_until("Waiting for Slurm to power up gpu-1, gpu-2")
    for node in ("gpu-1", "gpu-2"):
        cluster.set_state(node, "IDLE+CLOUD")

    def wait_for_checkpoint(step):
        file = cluster.root / "run/jobs/1.json"
        wait_until(lambda: json.loads(file.read_text())["JobStatus"]["checkpointed"] == step, step)

    wait_for_checkpoint(3)
    os.kill(*cluster.processes("--rank=1"), signal.SIGKILL)
    client.read_until("Rank 1 on gpu-2 was killed").read_until("Resumed from step 3")
    wait_for_checkpoint(6)
    cluster.set_state("gpu-1", "DOWN+CLOUD")
    client.read_until("Node failure on gpu-1").read_until("Resumed from step 6")
    gate.unlink()
    assert "on 1 device: gpu-2" in client.finish()

    whole = cluster.folder / "whole.pt"
    job = {"recipe": "scheduled", "global_batch": 6, "steps": 12, "save": str(whole)}
    on_ranks(1, cases.run_jobs, cluster.folder, [job])
    resumed = deeppool.load_weights(cluster.folder / "job.ckpt")
    torch.testing.assert_close(resumed, torch.load(whole, weights_only=True))
    assert [each.name for each in cluster.folder.glob(".job.ckpt*")] == []


@pytest.mark.slow
def test_a_stopped_worker_is_named(cluster):
    client = cluster.train("chain", 2, 4, "--steps", 10**6).read_until("step 1/")
    os.kill(*cluster.processes("--rank=1"), signal.SIGSTOP)
    assert "Rank 1 on gpu-2 was stopped" in client.finish(1)


@pytest.mark.slow
def test_the_default_job_learns_on_every_node_of_a_cluster_without_gpus(make_cluster):
    output = make_cluster(0, 0).vgg().finish()

    assert "Training vgg11_2_32_2.0_DP on 2 devices: gpu-1, gpu-2 (gloo)" in output
    losses = losses_in(output)
    assert losses[-1] < losses[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("script", ["resnet", "inception"])
def test_the_branching_examples_train_under_a_plan_with_background_work(cluster, script):
    cluster.coordinator("--profile", "--be_batch_size=2")
    output = cluster.start(f"examples/{script}.py", 2, 4, 1.5, 1, "--steps=8").finish()
    assert "_2_4_1.5_BE is completed entirely." in output and "Foreground " in output
    assert json.loads(cluster.log("trace1.json"))["traceEvents"]


@pytest.mark.slow
def test_a_sweep_runs_each_number_of_gpus_that_fits(cluster):
    output = cluster.vgg("A100", "--steps=2").finish()
    assert re.findall(r"Training for (\S+) is", output) == ["vgg11_1_16_2.0", "vgg11_2_16_2.0"]


def test_the_examples_size_their_network_by_the_data(tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(bytes(3073))
    recipe = classifier.recipe(model="vgg11", image_size=32, data=str(tmp_path))
    assert recipe.model(recipe.data[0][0][None]).shape == (1, 10)
