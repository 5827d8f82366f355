"""An attached cluster, behind stand-ins for ssh and Slurm."""

import json
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

import provision
from provision.assets import asset_folder
from provision.errors import CommandError, InputError, LoginError
from provision.events import ignore
from provision.jobs import endings, guest_environment
from provision.lifecycle.attachments import attachments
from provision.slurm import pacing
from provision.slurm.states import JobStatus, Task, merge
from tests.attach.terminal import WITH_CTRL_C
from tests.clouds.conftest import clock, start_aws  # noqa: F401
from tests.jobs.researcher import Researcher, researcher_fixture  # noqa: F401
from tests.remote.stand_in import read, write

SSH = """#!/bin/sh
case " $* " in *" -O "*) exit ;; esac
for last; do :; done
exec env {variables} sh -c "echo Welcome; $last"
"""


def reach(user, monkeypatch):
    variables = " ".join(f"'{name}={value}'" for name, value in user.frontend.variables.items())
    write(user.folder, {"bin/ssh": SSH.format(variables=variables)})
    (user.folder / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{user.folder}/bin", prepend=":")
    user.frontend.command("sacct", "true")
    monkeypatch.setattr(pacing, "_YOUNG_PAUSE", 0)


@pytest.fixture
def guest(tmp_path_factory, monkeypatch, capsys):
    user = Researcher(None, tmp_path_factory.mktemp("g"), capsys)
    monkeypatch.setenv("PROVISION_HOME", str(user.folder / "state"))
    monkeypatch.chdir(user.project)
    reach(user, monkeypatch)
    user.provision("attach", "uni", "ada@campus", "--folder", user.folder / "ours")
    yield user
    shutil.rmtree(user.frontend.home)


def test_a_script_goes_as_it_is_and_only_our_folder_is_written(guest):
    lines = (
        "#SBATCH -p elsewhere --gres=gpu:h100:8",
        "source /sw/conda3/bin/activate",
        "echo 1 >a",
    )
    write(guest.project, {"requirements.txt": "six"})
    guest.provision("run", guest.script(*lines))
    assert (guest.frontend.jobs / "1/script").read_text() == (guest.project / "job.sh").read_text()
    assert (guest.project / "a").exists() and "costing" not in guest.said
    assert not any(guest.frontend.home.iterdir())
    assert (guest.folder / "ours").stat().st_mode & 0o777 == 0o700


def test_a_sites_python_module_is_not_built_over(guest):
    write(guest.project, {"requirements.txt": "six"})
    guest.provision("run", guest.script("module load gcc Python/3.11", "true"))
    assert "by the module Python/3.11" in guest.said


@pytest.mark.parametrize(
    "words",
    [
        *("destroy uni -y", "pause", "resume uni", "setup", "doctor", "cost", "ssh-config"),
        *("resize uni gpu=2", "run --down -y job.sh"),
    ],
)
def test_an_owners_commands_are_refused_by_name(guest, words):
    guest.script("true")
    guest.provision(*words.split(), status=2)
    name = "--down" if "--down" in words else f"`{words.split()[0]}`"
    assert guest.said.startswith(f"{name} is only for clusters that you made")
    assert attachments() and not guest.frontend.submitted()


def test_from_python_it_is_a_cluster_that_nothing_destroys(guest):
    with provision.attach("uni", "ada@campus", on_event=ignore) as cluster:
        assert cluster.exec("cat; echo there", stdin="hi ").stdout == "hi there\n"
        with pytest.raises(CommandError, match="took over"):
            cluster.exec("sleep 60", timeout=0.1)
        with pytest.raises(InputError, match="`destroy` is only"):
            cluster.destroy()
    assert f"{guest.folder}/ours" == provision.connect("uni").status().folder
    assert "attached" in guest.provision("list") and "nothing to clean" in guest.provision("clean")
    cluster.detach()
    assert not provision.list_clusters()
    with pytest.raises(LoginError, match="detached"):
        cluster.exec("true")


def test_results_that_are_not_home_hold_back_a_move_and_a_detach(guest):
    guest.provision("run", "--detach", guest.script("echo 1 > a"))
    guest.frontend.wait_for(1)
    guest.provision("attach", "uni", "campus", "--folder", guest.folder / "new", status=2)
    assert "job 1 are not home" in guest.said
    guest.provision("detach", "uni", status=2)
    assert "job 1 are not home" in guest.said
    guest.provision("attach", "uni", "login2")  # Another of its login nodes has the same files.
    guest.provision("pull")
    guest.provision("detach", "uni")
    assert (guest.project / "a").exists() and not attachments()
    assert "1\n" in read(guest.folder / "ours").values()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["Uni", "campus"], "cannot be a cluster's name"),
        (["b", "--", "-oProxyCommand=x"], "not a host's name"),
        (["b", "campus", "--folder", "$NOT_SET/x"], "Jobs cannot start from"),
        (["b", "campus", "--folder", "../../.."], "holds other files"),
    ],
)
def test_a_refused_attach_leaves_nothing(guest, words, said):
    guest.provision("attach", *words, status=2)
    assert said in guest.said and len(list(guest.folder.glob("state/attached/*"))) == 1


def test_a_name_is_not_shared_by_accident(me, monkeypatch, tmp_path_factory):
    reach(me, monkeypatch)
    folder = tmp_path_factory.mktemp("g")
    attached = me.json("attach", "vgg", "campus", "--folder", folder)
    me.up()
    me.provision("destroy", "vgg", "--yes", status=2)
    assert f"vgg --id {attached['id']}  (on campus)" in me.said
    me.provision("detach", "vgg")
    me.provision("attach", "vgg", "campus", status=2)
    assert "already" in me.said and me.running()


def test_a_job_that_went_to_another_of_the_sites_clusters_is_followed_there(guest):
    tools = guest.frontend.tools
    for name in ("sbatch", "squeue"):
        (tools / name).rename(tools / f"real-{name}")
    guest.frontend.command("sbatch", 'echo "$(real-sbatch "$@");east"')
    guest.frontend.command("squeue", 'case "$*" in *--clusters=east*) real-squeue "$@" ;; esac')
    guest.provision("run", "--detach", guest.script(guest.gate("gate")))
    assert guest.json("jobs")[0]["state"] == "RUNNING"
    assert guest.json("run", "--detach", "job.sh")["folder"].endswith(".2")


def test_a_job_whose_id_is_in_use_again_keeps_its_own_ending(guest):
    guest.provision("run", guest.script("exit 3"), status=3)
    guest.frontend.end(1, "RUNNING")
    assert guest.json("jobs")[0]["returncode"] == 3


def test_a_stored_attachment_opens(guest):
    (folder := guest.folder / "state/attached/old-1234abcd").mkdir()
    shutil.copy(
        Path(__file__).with_name("stored") / "attachment-1.json", folder / "attachment.json"
    )
    assert guest.json("list")[0]["folder"] == "/scratch/ada/provision"
    (folder / "attachment.json").write_text(json.dumps({"version": 2}))
    assert len(guest.json("list")) == 1 and "newer provision" in guest.said


@pytest.mark.parametrize(
    ("sent", "status", "state"),
    [
        (None, 0, "COMPLETED"),
        (signal.SIGUSR1, 5, "FAILED"),
        (signal.SIGINT, 6, "FAILED"),
        (signal.SIGTERM, 0, "UNKNOWN"),
    ],
)
def test_without_accounts_a_launcher_notes_the_end_and_passes_signals_on(
    tmp_path, sent, status, state
):
    script = "trap 'exit 5' USR1; trap 'exit 6' INT; trap 'exit 0' TERM; echo; "
    script += "while read -t 0.05; (($? > 128)); do :; done"
    launcher = endings.watching('exec bash -c "$@"', f"{tmp_path}/it's")
    ids = {"SLURM_JOB_ID": "9", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*WITH_CTRL_C, "/bin/bash", "-c", launcher, "-", script]
    with subprocess.Popen(command, env=ids, **pipes) as job:
        job.stdout.readline()
        job.send_signal(sent) if sent else job.communicate(b"\n")
        assert job.wait() == status
    (task,) = merge(7, "", (tmp_path / "it's/7.9").read_text())
    assert (task.index, task.state, task.exit_code) == ("0", state, status)


def test_the_controller_is_asked_every_twenty_seconds_after_a_minute_even_if_it_fails(monkeypatch):
    now, asked = [0.0], []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def ask(agent):
        asked.append(now[0])
        if 100 < now[0] < 150:
            raise CommandError("Slurm does not answer.")
        return JobStatus(1, "a", (Task(1, None, "RUNNING", elapsed_seconds=int(now[0]) + 30),))

    paced = pacing.PacedStatus(ask)
    for now[0] in range(200):
        try:
            paced(SimpleNamespace(is_attached=True))
        except CommandError:
            continue
    assert asked == [*range(0, 30, 2), *range(30, 200, 20)]


def test_a_guest_gets_the_same_installers_as_our_nodes():
    defaults = YAML().load(asset_folder("playbooks") / "roles/python/defaults/main.yml")
    assert tuple(defaults["python_installers"]) == guest_environment.INSTALLERS


def test_a_job_that_slurm_forgot_is_not_judged_while_its_accounts_are_down(guest):
    guest.provision("run", "--detach", guest.script("true"))
    guest.frontend.wait_for(1)
    guest.frontend.command("squeue", "true")
    guest.frontend.command("sacct", "echo 'Connection refused' >&2; exit 1")
    with pytest.raises(CommandError, match="accounts do not answer"):
        provision.connect("uni").job(1).status()


def test_a_folder_that_is_away_is_not_taken_for_one_without_results(guest):
    guest.provision("run", "--detach", guest.script("echo 1 > a"))
    guest.frontend.wait_for(1)
    work = (guest.folder / "ours/work").rename(guest.folder / "away")
    guest.provision("wait", status=1)
    assert "is not there" in guest.said
    work.rename(guest.folder / "ours/work")
    guest.provision("wait")
    assert (guest.project / "a").exists()


@pytest.mark.parametrize(
    "ending", ["echo 'Credits left: 12'", "echo 'Socket timed out' >&2; exit 1"]
)
def test_a_job_is_found_whatever_sbatch_says_after_taking_it(guest, ending):
    real = shutil.copy(guest.frontend.tools / "sbatch", guest.folder / "sbatch")
    guest.frontend.command("sbatch", f'{real} "$@" > /dev/null; {ending}')
    guest.provision(
        "run", "--detach", guest.script("until [ -e $JOBS/go ]; do sleep 0.1; done; echo 1 > a")
    )
    assert "Submitted job 1" in guest.said
    (guest.frontend.jobs / "go").touch()
    guest.provision("wait")
    assert (guest.project / "a").exists()


def test_a_copied_project_is_not_taken_for_our_folder(guest):
    write(guest.folder, {"copy/.provision/replaced/1/a": ""})
    guest.provision("attach", "two", "ada@campus", "--folder", guest.folder / "copy", status=2)
    assert "holds other files" in guest.said
