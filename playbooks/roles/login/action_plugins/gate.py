"""Holds a node back until a file of its name appears in a folder on this computer."""

import time
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):  # type: ignore[misc]
    _requires_connection = False

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        folder = self._task.args["folder"]
        while folder and not Path(folder, task_vars["inventory_hostname"]).exists():
            time.sleep(0.02)
        return {"changed": False}
