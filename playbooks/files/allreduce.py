"""The trial job: one task per node, each adding its share to a sum that all must agree on."""

import gc
import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

_VALUES = 8 << 20
_TIMED_ROUNDS = 4


def main() -> None:
    gc.disable()  # It takes a tenth of the time that PyTorch needs to load.
    import torch
    import torch.distributed as dist

    rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
    first_node = subprocess.check_output(["scontrol", "show", "hostnames"], text=True).split()[0]
    port = 20000 + int(os.environ["SLURM_JOB_ID"]) % 10000
    # Judged by the device file, so that a GPU which PyTorch cannot use is a failure.
    on_gpu = "--gpu" in sys.argv and Path("/dev/nvidiactl").exists()
    backend, device = ("nccl", "cuda") if on_gpu else ("gloo", "cpu")
    dist.init_process_group(
        backend,
        init_method=f"tcp://{first_node}:{port}",
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=90),
    )
    values = torch.ones(_VALUES, device=device) * (rank + 1)
    dist.all_reduce(values)
    least, most = values.min().item(), values.max().item()

    started = time.perf_counter()
    for _ in range(_TIMED_ROUNDS):
        dist.all_reduce(values)
    values[0].item()  # Waits for the GPU.
    moved = _TIMED_ROUNDS * _VALUES * values.element_size() * 2 * (size - 1) / size
    speed = moved / (time.perf_counter() - started)
    print(os.environ["SLURMD_NODENAME"], backend, "sum", least, most, "bytes/s", speed)
    dist.destroy_process_group()
    sys.stdout.flush()
    os._exit(0)  # Python's own shutdown takes PyTorch half a second.


if __name__ == "__main__":
    main()
