"""DeepPool's step on one GPU, beside plain PyTorch. See docs/runtime-performance.md."""

import benchmarks.deeppool  # noqa: F401 (It puts the runtime on the path.)
