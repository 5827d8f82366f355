"""`ansible-playbook`, tuned for many short tasks. It runs as a script, in a process of its own."""

import _thread
import gc
import os
import time


def _end_with(leader: int) -> None:
    """In a session of its own, a worker would outlive an interrupted run and wait for ever."""
    try:
        while True:
            time.sleep(1)
            os.kill(leader, 0)
    except OSError:
        os._exit(1)


def _unpin() -> None:
    """Mitogen pins its processes to cores, which on two cores leaves Ansible one."""
    from ansible_mitogen import affinity

    affinity.policy = affinity.Policy()


def main() -> None:
    leader = os.getpid()

    def in_worker() -> None:
        # Ansible forks one for each task on each node. Frozen, the heap that it inherits is not
        # copied page by page by the garbage collector.
        gc.freeze()
        _thread.start_new_thread(_end_with, (leader,))

    os.register_at_fork(after_in_child=in_worker)
    gc.set_threshold(100_000)
    from ansible.cli import playbook

    _unpin()
    playbook.main()


if __name__ == "__main__":
    main()
