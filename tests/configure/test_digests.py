import pytest

from provision.configure import digests
from provision.configure.digests import setup_digest, software_key
from provision.spec import load_spec


def key(gpus="t4:1", system="ubuntu-24.04", user="ubuntu", group=None, **keys):
    compute = {"gpu": {"gpus": gpus, **(group or {})}}
    spec = load_spec({"name": "vgg", "cloud": "aws", "compute": compute, **keys})
    return software_key(spec, "gpu", system, user, spec.compute["gpu"].gpus[0])


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"gpus": "t4:4"},
        {"group": {"count": 9, "disk": 500}},
        {"autostop": {"idle": "5m"}},
        {"mirrors": {"proxy": "http://proxy.example:3128"}},
    ],
)
def test_what_is_only_configured_shares_an_image(change):
    assert key(**change) == key()


@pytest.mark.parametrize(
    "change",
    [
        {"system": "debian-12"},
        {"user": "me"},
        {"gpus": "k80:1"},
        {"group": {"nvidia": {"toolkit": "full"}}},
        {"software": {"pip": ["lightning"]}},
        {"software": {"modules": ["openmpi"]}},
    ],
)
def test_other_software_needs_another_image(change):
    assert key(**change) != key()


def test_a_setup_differs_by_inventory_machines_and_our_own_files(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "asset_folder", lambda name: tmp_path / name)
    (tmp_path / "runtime/__pycache__").mkdir(parents=True)
    first = setup_digest({"a": 1}, ["i-1", "i-2"])
    (tmp_path / "runtime/__pycache__/cluster.pyc").touch()
    assert setup_digest({"a": 1}, ["i-2", "i-1"]) == first
    others = [setup_digest({"a": 2}, ["i-1", "i-2"]), setup_digest({"a": 1}, ["i-1", "i-3"])]
    (tmp_path / "runtime/cluster.py").touch()
    others.append(setup_digest({"a": 1}, ["i-1", "i-2"]))
    assert len({first, *others}) == 4


def test_images_that_users_have_baked_are_still_found():
    """Change this only with our package lists, and say then that images must be baked again."""
    assert key() == "c5aa7aa6440efce7a664"
