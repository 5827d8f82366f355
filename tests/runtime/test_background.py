import copy

import pytest
import torch

from deeppool.background.governor import FIRST_ROUND, Governor
from deeppool.background.work import PiecewiseStep


def govern(costs, limit=0.1, backlog=0):
    """For each round, its shared part and its slowdown, where a shared step takes 1 + cost.

    Work that is still queued at the pause delays the next round's first steps by `backlog`.
    """
    governor, current, history = Governor(limit), FIRST_ROUND, []
    for cost in costs:
        share = current.shared / sum(current)
        history.append((share, share * cost + backlog / sum(current)))
        seconds = sum(current) + current.shared * cost + backlog
        current = governor.next_round(current, current.alone - current.settling, seconds)
    return history, governor


@pytest.mark.parametrize("limit", [0.02, 0.1, 0.5])
@pytest.mark.parametrize("cost", [0.05, 0.3, 1, 10])
def test_it_backs_off_to_the_limit_but_no_further_than_half_way(cost, limit):
    history, _ = govern([cost] * 6, limit)
    for share, slowdown in history[1:]:
        assert slowdown <= limit
        assert slowdown > limit / 3 or share > 0.8


def test_what_a_paused_job_has_left_on_the_gpu_counts_against_it():
    history, _ = govern([1] * 9, backlog=6)
    assert all(slowdown <= 0.1 for _, slowdown in history[5:])


def test_it_comes_back_once_sharing_is_cheap_again():
    history, _ = govern([2] * 5 + [0] * 6)
    assert history[4][0] < 0.05 and history[-1][0] > 0.8


def test_it_reports_the_slowdown_over_all_steps():
    assert govern([0.5])[1].slowdown == pytest.approx(0.5 * FIRST_ROUND.shared / sum(FIRST_ROUND))


def test_the_pieces_make_a_plain_training_step():
    work = PiecewiseStep(2, 64, torch.device("cpu"))
    plain = copy.deepcopy(work.model)
    torch.nn.functional.cross_entropy(plain(work.images), work.labels).backward()
    torch.optim.SGD(plain.parameters(), lr=0.001).step()
    for piece in work.pieces:
        piece()
    torch.testing.assert_close(work.model.state_dict(), plain.state_dict())
