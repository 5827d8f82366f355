"""provision as its users install it: outside the checkout, in an environment never activated."""

import subprocess
import sys
import zipfile

import pytest

from tests.end_to_end.user import ROOT, user_of


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def test_the_wheel_carries_every_asset_and_nothing_beside_the_package(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    assert {path.name.split("-")[0] for path in tmp_path.iterdir()} == {"provision"}
    folders = ["provision", "playbooks", "inventories", "configs", "runtime"]
    tracked = subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True).split()
    shipped = [n if n.startswith("provision/") else f"provision/_assets/{n}" for n in tracked]
    assert [name for name in shipped if not (tmp_path / name).is_file()] == []

    where = "from provision.assets import asset_folder; print(asset_folder('playbooks'))"
    found = subprocess.check_output([sys.executable, "-c", where], cwd=tmp_path, text=True)
    assert found.strip() == str(tmp_path / "provision/_assets/playbooks")


@pytest.mark.nodes
@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_up_works_once_installed(source, wheel, tmp_path):
    with user_of("local", tmp_path) as user:
        user.cwd = tmp_path
        user.run(sys.executable, "-m", "venv", "env")
        user.run(
            "env/bin/pip", "install", "-q", wheel if source == "wheel" else f"git+file://{ROOT}"
        )
        example = user.run("env/bin/provision", "example", "local").stdout
        spec = example.replace("vgg-local", f"from-{source}").replace("count: 2", "count: 1")
        (tmp_path / "spec.yaml").write_text(spec)
        user.run("env/bin/provision", "up", "spec.yaml", "--yes")

        notebook = (
            "import provision; cluster = provision.connect();"
            "print(cluster.exec('srun hostname; ls DeepPoolRuntime/examples').stdout);"
            "cluster.destroy(); print(provision.list_clusters())"
        )
        examples = sorted(file.name for file in (ROOT / "runtime/examples").glob("*.py"))
        printed = user.run("env/bin/python", "-c", notebook).stdout
        assert printed.split() == ["gpu-1", *examples, "[]"]
