"""DeepPool's lists of the cluster: `clusterConfig.json` and the two address files."""

import json
from collections.abc import Mapping, Sequence

from provision.configure.node import Node
from provision.remote import Connections
from provision.spec import FRONTEND

RUNTIME_FOLDER = "DeepPoolRuntime"
COORDINATOR_PORT = 12345
_FIRST_RUNTIME_PORT = 11140
_ADDRESS_FOLDER = f"{RUNTIME_FOLDER}/aws_ec2_tools"


def training_nodes(nodes: Sequence[Node]) -> list[Node]:
    """The GPU nodes; in a cluster without any, all compute nodes."""
    compute = [node for node in nodes if node.name != FRONTEND]
    return [node for node in compute if node.gpus] or compute


def render(nodes: Sequence[Node]) -> str:
    servers = [
        {
            "addr": node.address,
            "userId": node.user,
            "sshKeyPath": "~/.ssh/id_ed25519",
            "deviceList": [
                {"port": _FIRST_RUNTIME_PORT + device, "device": device}
                for device in range(node.gpus.count if node.gpus else 1)
            ],
        }
        for node in training_nodes(nodes)
    ]
    return json.dumps({"workDir": f"~/{RUNTIME_FOLDER}/", "serverList": servers}, indent=2) + "\n"


def address_files(nodes: Sequence[Node], logins: Mapping[str, str]) -> dict[str, str]:
    """The frontend comes first, since it coordinates. `logins` has each node's SSH address."""
    hosts = [*(node for node in nodes if node.name == FRONTEND), *training_nodes(nodes)]
    lists = {
        "publicDnsName": [logins[host.name] for host in hosts],
        "privateIps": [host.address for host in hosts],
    }
    return {
        f"{_ADDRESS_FOLDER}/aws-started-{name}.txt": " ".join(addresses) + "\n"
        for name, addresses in lists.items()
    }


def write_everywhere(connections: Connections, nodes: Sequence[Node]) -> None:
    """Through the shared /home, which the checks prove that every node sees."""
    logins = {name: target.address for name, target in connections.targets.items()}
    config = {f"{RUNTIME_FOLDER}/clusterConfig.json": render(nodes)}
    connections.write_all(FRONTEND, address_files(nodes, logins) | config)
