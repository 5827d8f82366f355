"""From a shipped config to a trained VGG and back to nothing, by the README's commands.

The tests of one cloud share a cluster, and run in this order.
"""

import json
import re

import pytest

from tests.end_to_end.user import VGG, user_of, wait_until

pytestmark = pytest.mark.nodes
slow = pytest.mark.slow


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("aws", "a10g", {"default_vpc": False}), id="aws"),
        pytest.param(("local", "v100", {}), id="local", marks=slow),
        pytest.param(
            ("gce", "k80", {"k80": True, "system": "ubuntu-22.04"}), id="gce-k80", marks=slow
        ),
        pytest.param(("gce", "t4", {"system": "ubuntu-24.04"}), id="gce-t4", marks=slow),
    ],
)
def user(request, tmp_path_factory):
    cloud, gpu, options = request.param
    with user_of(cloud, tmp_path_factory.mktemp("user"), **options) as user:
        user.cloud, user.gpu = cloud, gpu
        user.first_up = user.run("make", "--silent", "cluster-up", f"CLOUD={cloud}", "YES=1")
        yield user


def test_up_ends_with_login_vgg_and_last_the_coordinator(user):
    lines = user.first_up.stdout.splitlines()
    address = user.nodes()["frontend"]["private_address"]
    assert "An all-reduce on 2 nodes (gloo) is right" in user.first_up.stdout
    assert re.search(r"provision ssh .*examples/vgg\.py", user.first_up.stdout, re.DOTALL)
    assert lines[-1] == f"python3 cluster.py --addrToBind {address}:12345 --c10dBackend gloo"
    assert f"{user.gpu}:1" in user.first_up.stderr


def test_slurm_schedules_the_gpus(user):
    assert user.on("frontend", "sinfo -N -p batch -h -o '%N %T %G'").splitlines() == [
        f"gpu-1 idle gpu:{user.gpu}:1",
        f"gpu-2 idle gpu:{user.gpu}:1",
    ]
    names = user.on("frontend", "srun -N2 --gres=gpu:1 hostname")
    assert sorted(names.split()) == ["gpu-1", "gpu-2"]


def test_jobs_get_memory_real_addresses_and_no_address_space_limit(user):
    report = "ulimit -v; getent hosts $(hostname); echo $GLOO_SOCKET_IFNAME $NCCL_SOCKET_IFNAME"
    seen = user.on("frontend", f"ulimit -Sv 8000000; srun -w gpu-1 --mem=1G sh -c '{report}'")
    address = user.nodes()["gpu-1"]["private_address"]
    full_name = f"gpu-1.{user.json('list')[0]['name']}.internal"
    assert seen.split() == ["unlimited", address, "gpu-1", full_name, "eth0", "eth0"]


def test_slurm_knows_where_a_job_came_from(user):
    shown = user.on("frontend", "srun -w gpu-1 sh -c 'scontrol show job $SLURM_JOB_ID'")
    assert "AllocNode:Sid=frontend:" in shown


def test_every_node_has_the_same_cluster_config(user):
    read = user.provision("exec", "--all", "--json", "--", "cat DeepPoolRuntime/clusterConfig.json")
    results = json.loads(read.stdout)
    assert [result["node"] for result in results] == ["frontend", "gpu-1", "gpu-2"]
    (text,) = {result["stdout"] for result in results}
    addresses = [user.nodes()[name]["private_address"] for name in ("gpu-1", "gpu-2")]
    assert [server["addr"] for server in json.loads(text)["serverList"]] == addresses


def test_exec_keeps_arguments_literal_and_passes_the_status_on(user):
    words = ["$(id)", "two words", "{{ x }}", "it's"]
    assert user.provision("exec", "--", "printf", "%s\\n", *words).stdout.splitlines() == words
    user.provision("exec", "--", "exit 7", status=7)
    assert user.on("gpu-1", "ssh gpu-2 bash -lc \"'command -v python3'\"").startswith(
        "/opt/provision"
    )


def test_vgg_trains_across_both_nodes_with_falling_loss(user):
    output = user.run("make", "--silent", "vgg", f"CLOUD={user.cloud}").stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+) +[\d.]+ samples/s", output)]
    assert "on 2 devices: gpu-1, gpu-2" in output
    assert losses[-1] < losses[0] / 2
    wait_until(lambda: user.on("frontend", "squeue -h") == "")


def test_weights_from_two_nodes_match_one_process(user):
    user.on("gpu-2", "; ".join(f"{VGG} {n} 7 --steps 5 --save {n}.pt" for n in (1, 2)))
    user.on("gpu-2", f"{VGG} 1 7 --steps 4 --save 4-steps.pt")
    compare = (
        "import torch; one, *others = (torch.load(f'{n}.pt') for n in (1, 2, '4-steps'));"
        "print(*(max((one[k] - w[k]).abs().max().item() for k in one) for w in others))"
    )
    two_nodes, one_step_fewer = map(float, user.on("gpu-2", f'python3 -c "{compare}"').split())
    assert two_nodes < 1e-4 < 1e-3 < one_step_fewer


def test_a_second_up_changes_nothing_and_does_not_wait_for_a_job(user):
    job = user.submit("-N2 --exclusive --gres=gpu:1", "touch /dev/shm/job; sleep 3600")
    since = len(user.simulator.calls) if user.simulator else 0
    again = user.json("up", f"configs/{user.cloud}.yaml")
    assert (again["created"], again["removed"], again["setup"]["all_reduces"]) == ([], [], [])
    assert again["setup"]["changed_tasks"] == {"frontend": 0, "gpu-1": 0, "gpu-2": 0}
    assert len(list(user.state.glob("clusters/*/logs/*.log"))) == 1, "Ansible ran again."
    assert user.json("setup")["setup"]["changed_tasks"] == {"frontend": 0, "gpu-1": 0, "gpu-2": 0}
    if user.simulator:
        assert [call.action for call in user.simulator.calls[since:] if call.mutates] == []
    assert [(j["id"], j["state"]) for j in user.json("status")["jobs"]] == [(job, "RUNNING")]
    assert f"running jobs would end: {job}" in user.provision("destroy", status=2).stderr
    # logind tidies up ten seconds after a user's last logout.
    user.on("frontend", f"sleep 12; srun --jobid {job} --overlap -N1 -w gpu-1 test -e /dev/shm/job")
    user.on("frontend", f"scancel {job}")


@pytest.mark.slow
def test_doctor_names_each_planted_fault_and_setup_mends_them(user):
    def findings():
        found = user.json("doctor", status=1)["findings"]
        assert all(finding["cure"] for finding in found)
        return sorted((finding["node"], finding["check"]) for finding in found)

    peer = user.nodes()["gpu-2"]["private_address"]
    block = ("INPUT", "-s", peer, "-p", "tcp", "--syn", "--dport", "1024:65535", "-j", "DROP")
    user.on("gpu-1", "sudo mv /dev/simgpu0 /dev/hidden; sudo mount -t tmpfs none /home")
    user.in_network_of("gpu-1", "iptables", "-I", *block)
    user.on("gpu-2", "sudo systemctl stop slurmd")
    user.on("gpu-2", "sudo sed -i 1d /etc/munge/munge.key; sudo systemctl restart munge")
    assert findings() == [
        ("gpu-1", "gpus"),
        ("gpu-1", "home"),
        ("gpu-2", "munge"),
        ("gpu-2", "ports"),
        ("gpu-2", "slurmd"),
    ]

    user.on("gpu-1", "sudo mv /dev/hidden /dev/simgpu0; sudo umount --lazy /home")
    user.in_network_of("gpu-1", "iptables", "-D", *block)
    user.provision("setup")
    health = user.json("doctor")
    assert health["findings"] == []
    (all_reduce,) = health["all_reduces"]
    assert all_reduce["nodes"] == ["gpu-1", "gpu-2"] and all_reduce["gigabits_per_second"] > 0


@slow
def test_up_mends_a_cluster_whose_spec_is_unchanged(user):
    user.on("gpu-2", "sudo systemctl stop slurmd")
    changed = user.json("up", f"configs/{user.cloud}.yaml")["setup"]["changed_tasks"]
    assert changed == {"frontend": 0, "gpu-1": 0, "gpu-2": 1}


def test_no_secret_is_in_any_output_log_or_request(user):
    on_cluster = "sudo cat /etc/munge/munge.key; cat DeepPoolRuntime/run/*token* .ssh/id_ed25519"
    public = user.transcript
    (login_key,) = user.state.glob("clusters/*/id_ed25519")
    texts = user.on("frontend", on_cluster) + login_key.read_text()
    # The first two lines of an OpenSSH private key are boilerplate and its public half.
    secrets = [line for line in texts.splitlines() if len(line) >= 32 and "-----" not in line]
    secrets = [line for line in secrets if not line.startswith(("b3BlbnNzaC1r", "QyNTUxOQ"))]
    logs = list(user.state.glob("clusters/*/logs/*.log"))
    public += "".join(log.read_text() for log in logs)
    public += str(user.simulator.calls) if user.simulator else ""
    on_nodes = (
        "sudo journalctl -q; sudo cat /var/log/slurm/*; cat DeepPoolRuntime/logs/*; ps -eo args"
    )
    public += user.provision("exec", "--all", "--", on_nodes).stdout
    assert len(secrets) >= 5 and logs
    assert [secret for secret in secrets if secret in public] == []
    private = [login_key, *logs, *user.state.glob("clusters/*/cluster.json")]
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}


def test_destroy_leaves_nothing(user):
    user.run(user.python, "-W", "error::RuntimeWarning", "-m", "provision.destroy", "--yes")
    assert user.json("list") == []
    if user.simulator:
        assert user.simulator.leftovers() == []
    else:
        assert "vgg-local" not in user.provision("list", "--remote", "--cloud", "local").stdout
