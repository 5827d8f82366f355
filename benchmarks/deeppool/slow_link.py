"""Two workers in network namespaces of their own, with a cable of a given rate between them."""

import ctypes
import os
import shutil
import subprocess
from typing import Any

_CLONE_NEWNET = 0x40000000
_DEVICE = "cable"


def is_possible() -> bool:
    return os.geteuid() == 0 and shutil.which("tc") is not None


def join(rank: int, store: Any, rate: str) -> None:
    """Moves this worker to its end of the cable. Each direction has the whole rate."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "Cannot make a network namespace")
    if rank == 1:
        store.set("peer", str(os.getpid()))
        store.wait(["laid"])
    else:
        _run(f"ip link add {_DEVICE} type veth peer {_DEVICE} netns {int(store.get('peer'))}")
        store.set("laid", "")
    _run(f"ip address add 192.0.2.{rank + 1}/24 dev {_DEVICE}")
    _run(f"tc qdisc add dev {_DEVICE} root tbf rate {rate} burst 256kb latency 50ms")
    _run(f"ip link set {_DEVICE} up")
    _run("ip link set lo up")
    os.environ["GLOO_SOCKET_IFNAME"] = _DEVICE


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)
