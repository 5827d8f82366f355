"""One login to the frontend, through which all of Ansible's logins to other nodes pass."""

import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from provision.files import write_private
from provision.remote.openssh import through_frontend
from provision.spec import FRONTEND


class SharedJump(ExitStack):
    """A new frontend's sshd drops logins beyond ten at once, and each takes several round trips.

    `config` is the given one with that change. Without the shared login, as after the frontend's
    reboot, each connection makes its own.
    """

    def __init__(self, ssh_config: Path) -> None:
        super().__init__()
        # Under /tmp because the path of a control socket must be short.
        folder = Path(self.enter_context(TemporaryDirectory(prefix="provision-", dir="/tmp")))
        self._ssh = ["ssh", "-F", str(ssh_config), "-S", str(folder / "jump"), "-oBatchMode=yes"]
        self.config = folder / "ssh_config"
        jump = through_frontend(self._ssh)
        first = f"Host * !{FRONTEND}\n  ProxyCommand {jump}\n"  # For ssh, the first value holds.
        write_private(self.config, first + ssh_config.read_text(encoding="utf-8"))

    def open(self) -> None:
        # `cat` ends the login with this process, even if that is killed.
        command = [*self._ssh, "-M", "-oConnectTimeout=30", FRONTEND, "echo; exec cat"]
        pipe = subprocess.PIPE
        login = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self.enter_context(login)
        self.callback(login.terminate)
        assert login.stdout
        login.stdout.read(1)
