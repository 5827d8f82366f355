PYTHON ?= python3
CLOUD ?= local
CONFIG := configs/$(CLOUD).yaml

BIN := .venv/bin
PROVISION := $(BIN)/provision
CONSENT := $(if $(filter 1 y yes true,$(YES)),--yes)
LOCAL_CLOUD := provision/clouds/local/requirements.py
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# After `sudo make demo`, make must still work without sudo.
HAND_BACK := $(if $(SUDO_UID),chown -hR $(SUDO_UID):$(SUDO_GID) .venv,true)
TORCH := $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
# Through the environment, a file's name stays text whatever it holds.
export PROVISION_SPEC = $(CONFIG)

.PHONY: help demo cluster-up vgg cluster-down test test-fast test-kernel test-cloud bench docs local-cloud
.PHONY: lint lint-python lint-playbooks

help:
	@echo "make demo            build a cluster on this computer, train VGG on it, remove it"
	@echo "make cluster-up      build a cluster; takes CLOUD=aws|gce|local or CONFIG=file, and YES=1"
	@echo "make vgg             train VGG on it"
	@echo "make cluster-down    remove it"
	@echo "make test-cloud      try a cluster's whole life on your own account; takes CLOUD=aws|gce"
	@echo "make test, make test-fast, make test-kernel, make bench, make lint, make docs"

demo: local-cloud
	@$(MAKE) --no-print-directory --silent .venv/installed
	@scripts/demo

cluster-up: $(if $(filter configs/local.yaml,$(CONFIG)),local-cloud) .venv/installed
	@$(PROVISION) up "$$PROVISION_SPEC" $(CONSENT)

vgg: .venv/installed
	@$(PROVISION) exec "$$PROVISION_SPEC" -- 'python3 ~/DeepPoolRuntime/examples/vgg.py'

cluster-down: .venv/installed
	@$(PROVISION) destroy "$$PROVISION_SPEC" $(CONSENT)

# Where the local cloud cannot run, the tests that need nodes are skipped. Many tests only wait, so
# more workers than cores pay.
WORKERS ?= 3
PYTEST = $(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadgroup --no-loadscope-reorder
# Many tests start Python anew, which must be allowed to keep its bytecode.
unexport PYTHONDONTWRITEBYTECODE
test: .venv/dev-installed
	-@$(PYTHON) $(LOCAL_CLOUD) --install
	$(if $(ARGS),,$(BIN)/pytest -m alone tests/clouds/local)
	$(PYTEST) $(ARGS)

# Every test that needs no nodes, and so no root.
test-fast: .venv/dev-installed
	$(PYTEST) -m 'not (nodes or slow or kernel or matrix or alone)' $(ARGS)

# NFS, disks, reboots and cgroup v2 on Debian's own kernel, in QEMU. It needs root, and is too slow
# for CI. KERNEL_TESTS=jobs runs only the quicker part, on one guest.
KERNEL_TESTS ?= jobs cluster
test-kernel: .venv/dev-installed
	apt-get -qq -o DPkg::Lock::Timeout=600 update
	apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends --no-upgrade \
		qemu-system-x86 qemu-utils mmdebstrap debian-archive-keyring e2fsprogs openssh-client
	$(BIN)/pytest -m kernel --exitfirst --verbose --durations=0 \
		$(KERNEL_TESTS:%=tests/real_kernel/test_%.py) $(ARGS)

# This one is for a real account, and costs money. It shows its price and asks.
REPORT ?= test-cloud-report.md
test-cloud: .venv/installed
	@$(BIN)/python scripts/test_cloud.py $(CLOUD) $(CONSENT) --report "$(REPORT)"

# About 45 minutes, on a computer that does nothing else. BENCH picks some of them.
BENCH ?= deeppool api_calls offers up transfer run buckets
# BENCH=gpu is apart. It takes five minutes, and uses the PyTorch that $(PYTHON) has, if any.
ifeq ($(BENCH)$(shell [ '$(BENCH)' != gpu ] || $(PYTHON) -c 'import torch' 2> /dev/null || echo none),gpu)
bench:
	@$(PYTHON) -m benchmarks.gpu
else
bench: $(if $(filter up transfer run buckets,$(BENCH)),local-cloud) .venv/dev-installed
	@for name in $(BENCH); do $(BIN)/python -m benchmarks.$$name || failed=1; done; exit $${failed:-0}
endif

lint: lint-python lint-playbooks

lint-python: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	PYTHONPATH=runtime $(BIN)/lint-imports

lint-playbooks: .venv/dev-installed
	PATH="$$PWD/$(BIN):$$PATH" ANSIBLE_LIBRARY=playbooks/library ansible-lint --offline

docs: .venv/installed
	$(PROVISION) schema > configs/spec.schema.json
	$(BIN)/python -m provision.spec.reference > docs/spec.md

local-cloud:
	@$(PYTHON) $(LOCAL_CLOUD) --install

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "provision needs Python 3.11 or newer. Name one with PYTHON=python3.11." >&2; exit 1; }
	@echo "Setting up .venv"
	@# Debian and Ubuntu package venv apart from Python. Without root, venv's own error says so.
	@$(PYTHON) -c 'import ensurepip' 2> /dev/null || [ "$$(id -u)" != 0 ] || \
		{ apt-get -qq update && apt-get -qq install python3-venv > /dev/null; }
	@$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@$(PIP) --editable .
	@touch $@
	@$(HAND_BACK)

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	@# Without a GPU, spare the gigabytes of CUDA that the default PyTorch brings.
	@command -v nvidia-smi > /dev/null || { $(PIP) --no-deps --no-index $(TORCH) || \
		$(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu $(TORCH) || true; } 2> /dev/null
	@$(PIP) --editable '.[dev]'
	@touch .venv/installed $@
	@$(HAND_BACK)
