import pytest

from deeppool.api import make_request
from deeppool.catalog import FAMILIES
from deeppool.cli.example import parse_arguments
from deeppool.coordinator.worker_group import choose_backend
from deeppool.errors import BadInput, DeepPoolError
from deeppool.job import JobRequest
from tests.runtime import recipes


def test_gpus_get_the_full_size_job():
    assert FAMILIES["vgg"].choose(None, None, cuda=True) == ("vgg16", 224)
    assert JobRequest().batch_for(4, cuda=True) == 128


def test_epochs_round_up_to_whole_steps():
    assert JobRequest(epochs=2).steps_for(32, 100, cuda=False) == 7


def test_auto_picks_nccl_only_where_every_worker_has_cuda():
    assert choose_backend("auto", True, []) == "nccl"
    assert choose_backend("gloo", True, []) == "gloo"
    assert choose_backend("auto", False, ["gpu-1"]) == "gloo"
    with pytest.raises(DeepPoolError, match="no CUDA GPU on gpu-2"):
        choose_backend("auto", True, ["gpu-2"])


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("8 32", "vgg16_8_32_2.0_DP"),
        ("8 --seed 0 32 dp 0", "vgg16_8_32_2.0_DP"),
        ("8 32 DP 1", "vgg16_8_32_2.0_DP_BE"),
        ("8 32 1.5", "vgg16_8_32_1.5"),
        ("8 32 5 1", "vgg16_8_32_5.0_BE"),
        ("8 32 5 --be_batch_size=8", "vgg16_8_32_5.0_BE"),
        ("8 32 5 --background net:recipe --be_batch_size=8", "vgg16_8_32_5.0_BE"),
        ("8 32 5 1 --be_batch_size=0", "vgg16_8_32_5.0"),
    ],
)
def test_deeppools_arguments_give_deeppools_names(words, name):
    request = parse_arguments("vgg", words.split())
    assert request.name_for("vgg16", request.devices, request.global_batch) == name


def test_a_background_recipe_always_has_a_checkpoint_and_resumes_only_with_the_job():
    first, second = (make_request(recipes.chain, background=recipes.tokens) for _ in range(2))
    assert first.background == f"{recipes.__file__}:tokens"
    assert None is not first.background_checkpoint != second.background_checkpoint
    resuming = make_request(recipes.chain, background=recipes.tokens, checkpoint="/a/net.ckpt")
    assert resuming.background_checkpoint == "/a/net.background.ckpt"


@pytest.mark.parametrize(
    ("recipe", "options", "complaint"),
    [
        (lambda: None, {}, "top level of a .py file"),
        ("net.py", {}, "FILE.py:FUNCTION"),
        ("absent.py:recipe", {}, "There is no file"),
        (recipes.chain, {"step": 5}, "has no field 'step'"),
        (recipes.chain, {"steps": "5"}, "steps cannot be of type str"),
        (recipes.chain, {"arguments": {"model": object()}}, "inside the recipe"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_starts(recipe, options, complaint):
    with pytest.raises(BadInput, match=complaint):
        make_request(recipe, **options)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("2", "two whole numbers"),
        ("2 3.5", "two whole numbers"),
        ("0 32", "GPUs must be at least 1"),
        ("4 3", "cannot be split over 4 devices"),
        ("2 32 0.5", "limit must be at least 1"),
        ("2 32 nan", "limit must be at least 1"),
        ("2 32 1,5", "like 1.5"),
        ("2 32 DP yes", "1 for background training"),
        ("--max-slowdown 10", "0.1 is 10%"),
        ("--steps 1 --epochs 1", "either steps or epochs"),
        ("--checkpoint-every 5", "with --checkpoint"),
        ("--draw plan.svg", "needs a LIMIT"),
        ("--steps 0", "steps must be at least 1"),
        ("--image-size 31", "at least 32"),
        ("--lr nan", "above 0"),
        ("--seed -1", "from 0 to"),
        ("--background absent.py:recipe", "There is no file"),
        ("--background 1", "FILE.py:FUNCTION"),
        ("--background-steps 5", "recipe too"),
        ("--background a:b --background-set lr", "NAME=VALUE"),
        ("--background a:b --background-checkpoint y/../x --checkpoint x", "a file of their own"),
    ],
)
def test_bad_arguments_are_refused(words, complaint):
    with pytest.raises(BadInput, match=complaint):
        parse_arguments("vgg", words.split())


@pytest.mark.parametrize("target", [".", "absent/w.pt"])
def test_an_unusable_save_path_is_refused_before_anything_starts(cluster, target):
    assert "Cannot save to" in cluster.vgg("--save", target).finish(2)
    assert cluster.processes() == []
