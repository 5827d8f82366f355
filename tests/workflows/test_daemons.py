"""The services on the nodes, when something goes wrong for a moment."""

import pytest

from tests.workflows.lab import NODES

pytestmark = pytest.mark.nodes

DROP_IN = "/run/systemd/system/slurmd.service.d/flaky.conf"


@pytest.fixture
def stop_slurmd(lab):
    """Stops a node's slurmd, which from then on starts only if a shell command succeeds."""

    def stop(condition):
        lab.sh(
            f"sudo install -D -m 644 /dev/stdin {DROP_IN} && sudo systemctl daemon-reload && "
            "sudo systemctl stop slurmd",
            node=NODES[0],
            stdin=f"[Service]\nExecStartPre=sh -c '{condition}'\nRestartSec=1\n",
        )

    yield stop
    lab.sh(
        f"sudo rm -f {DROP_IN} /run/tried && sudo systemctl daemon-reload && "
        "sudo systemctl reset-failed slurmd && sudo systemctl start slurmd",
        node=NODES[0],
    )


def test_the_accounting_daemon_starts_at_the_first_try(lab):
    log = lab.sh("sudo journalctl --unit=slurmdbd --output=cat")
    assert "Started" in log and "Failed with result" not in log


@pytest.mark.slow
def test_setup_waits_for_a_slurmd_that_fails_once_and_is_restarted(lab, stop_slurmd):
    stop_slurmd("test -e /run/tried || ! touch /run/tried")
    lab.provision("setup")
    assert lab.sh("ls /run/tried && systemctl is-active slurmd", node=NODES[0]).endswith("\nactive")


@pytest.mark.slow
def test_setup_shows_the_log_of_a_slurmd_that_never_starts(lab, stop_slurmd):
    stop_slurmd("echo no luck; false")
    said = lab.provision("setup", status=1).stderr
    assert "slurmd did not start" in said and "no luck" in said


def test_failed_logins_from_the_frontend_do_not_shut_it_out_of_a_node(lab):
    # OpenSSH 9.8 and newer turn an address away after a few failures.
    ssh = f"ssh -oBatchMode=yes {NODES[0]}"
    said = lab.sh(f"for _ in $(seq 12); do {ssh} -l mate true; done; {ssh} hostname")
    assert said.count("Permission denied") == 12 and said.endswith(NODES[0])
