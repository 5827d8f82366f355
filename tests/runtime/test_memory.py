"""The planner's memory: what it predicts, and that it keeps within it."""

import dataclasses
import itertools
import random

import pytest
from torch.profiler import profile as torch_profile

from deeppool import files, language_model
from deeppool import messages as m
from deeppool.errors import BadInput
from deeppool.job import JobRequest
from deeppool.planning import Input, Layer, Link, Profile, best_plan, data_parallel_plan, tabulate
from deeppool.planning.samples import candidate_widths
from deeppool.planning.search import plan_with
from deeppool.profiling import cached_profile, memory
from deeppool.training.checkpoint import Position
from deeppool.training.trainer import Trainer
from deeppool.training.workload import Workload
from tests.runtime import cases
from tests.runtime.ranks import on_ranks
from tests.runtime.test_planner import random_profile

# Like blocks, which are quickest on one device.
BLOCKS = [
    Layer(str(n), [Input(n - 1, 1)] if n else [], 10, [1, 8], [400, 400], 0, 0, 30, 100)
    for n in range(10)
]
STACK = Profile("stack", "gpu", BLOCKS, Link(1, 1000, 10, 1))


def with_sizes(profile, draw):
    layers = [
        dataclasses.replace(
            layer,
            resident_bytes=3 * layer.parameter_bytes,
            saved_bytes_per_sample=draw.choice([10**4, 10**5, 10**6]),
        )
        for layer in profile.layers
    ]
    return dataclasses.replace(profile, layers=layers)


@pytest.mark.parametrize("seed", range(30))
def test_it_finds_a_plan_that_fits_if_there_is_one(seed):
    draw = random.Random(seed)
    profile = with_sizes(random_profile(draw, 5, draw.choice([1, 2])), draw)
    size, limit = (draw.randint(2, 8), draw.randint(8, 20)), draw.choice([1.5, 2, 5])
    every = itertools.product(candidate_widths(*size), repeat=5)
    needs = [plan_with(profile, *size, widths).memory_bytes for widths in every]

    for capacity in (min(needs), draw.randint(min(needs), max(needs))):
        plan = best_plan(dataclasses.replace(profile, memory_bytes=capacity), *size, limit)
        assert plan.memory_bytes <= capacity
    with pytest.raises(BadInput, match="No plan fits"):
        best_plan(dataclasses.replace(profile, memory_bytes=min(needs) - 1), *size, limit)


def test_only_as_many_layers_widen_as_must_and_above_the_limit_only_to_fit():
    narrow = best_plan(STACK, 2, 8, 3)
    assert (narrow.widths, narrow.memory_bytes) == ([1] * 10, 10 * (30 + 800) + 2 * 800)
    tight = dataclasses.replace(STACK, memory_bytes=narrow.memory_bytes - 1000)
    within, above = best_plan(tight, 2, 8, 3), best_plan(tight, 2, 8, 1.5)
    assert within.widths.count(2) == above.widths.count(2) == 3
    assert "fits in memory" not in tabulate(within)
    assert "No plan within the limit of 1.5 fits in memory" in tabulate(above)


def predicted_and_measured(world, folder):
    workload = Workload(language_model.recipe(context=32), JobRequest(), 16, world)
    graph = workload.trace()
    profile = cached_profile(workload, graph, print, folder)
    widths = [1, 2, 2, 2, 1, 1]
    trainer = Trainer(workload, graph, widths, Position(16), print)
    weights = sum(each.nbytes for each in workload.objective.parameters())
    with torch_profile(profile_memory=True) as recorded:
        trainer.step()
        trainer.step()
    events = [e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    peak = weights + max(itertools.accumulate(changes))
    return plan_with(profile, 2, 16, widths).memory_bytes, peak


def test_the_prediction_covers_what_the_gpt_example_allocates(tmp_path):
    predicted, measured = on_ranks(2, predicted_and_measured, tmp_path)[0]
    assert measured <= predicted <= 1.5 * measured


def on_smaller_devices(world, folder):
    job = {"recipe": "chain", "global_batch": 64, "steps": 1, "limit": 1.0}

    def outcome():
        ((said, result),) = cases.run_jobs(world, folder, [job])
        return next((each.plan for each in said if isinstance(each, m.Planned)), result)

    outcomes = [outcome()]
    for share in (0.9, 0.2):
        memory._free_host_memory = lambda _, share=share: share * narrow(folder).memory_bytes
        outcomes.append(outcome())
    return outcomes


def narrow(folder):
    (file,) = (folder / "profiles").iterdir()
    return data_parallel_plan(files.read_record(file, Profile), 1, 64)


def test_a_job_widens_to_fit_its_devices_or_is_refused(tmp_path):
    _, tight, small = on_ranks(2, on_smaller_devices, tmp_path)[0]
    assert tight.memory_bytes < 0.9 * narrow(tmp_path).memory_bytes and max(tight.widths) == 2
    assert isinstance(small, BadInput) and "No plan fits" in str(small)


def test_slurms_booking_bounds_a_workers_memory(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert memory._free_host_memory(2) < 200 * 2**20


def test_a_profile_from_before_sizes_were_kept_plans_as_it_did(tmp_path):
    layer = '{"name": "a", "inputs": [], "parameter_bytes": 8, "batches": [1], "times_us": [5]}'
    text = f'{{"model": "m", "device": "d", "layers": [{layer}], "link": null}}'
    (tmp_path / "old.json").write_text(f'{{"version": 1, "Profile": {text}}}')
    plan = best_plan(files.read_record(tmp_path / "old.json", Profile), 1, 2)
    assert tabulate(plan).endswith("0.01 ms per step, 0.01 GPU-ms, 0% idle.")
