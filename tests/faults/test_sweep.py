"""Every mishap at every mutating call of every command. `-m slow` runs them all."""

import random
from collections import Counter
from itertools import product

import pytest

from tests.faults.stages import STORIES, stage_for

SEED, SAMPLE = 4, 2


@pytest.fixture
def stage(story, open_account, join_crowd, monkeypatch):
    monkeypatch.setattr("provision.lifecycle.bake._install", lambda *_: None)
    return stage_for(story, open_account, join_crowd)


def sampled_stories():
    """For each cloud, the two longest stories and one other, and one that calls our functions."""
    longest = ["hard up", "elastic up"]
    others = random.Random(SEED).sample(sorted(STORIES.keys() - set(longest)), 2)
    picked = [("aws", others[0]), ("gce", others[1]), ("gce", "scale in")]
    return [*product(["aws", "gce"], longest), *dict.fromkeys(picked)]


def play_all(stage, cases):
    for case in cases:
        try:
            stage.play(*case)
        except Exception as error:
            error.add_note(f"The case: {case}")
            raise


@pytest.mark.parametrize(("kind", "story"), sampled_stories())
def test_a_sample_of_mishaps(stage, request):
    cases = sorted(stage.cases(), key=str)
    play_all(stage, random.Random(f"{SEED} {request.node.name}").sample(cases, SAMPLE))


@pytest.mark.slow
@pytest.mark.timeout(3600)  # The longest story takes minutes even on an idle core.
@pytest.mark.parametrize("story", STORIES)
def test_every_mishap(stage, request):
    cases = stage.cases()
    play_all(stage, cases)
    by_action = Counter(step.action for step in {case[0] for case in cases})
    print(f"\n{request.node.name}: {len(cases)} cases at {dict(sorted(by_action.items()))}")
