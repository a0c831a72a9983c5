# `make run` and `make test` each set up .venv first. A vendor needs neither: `pip install .`
PYTHON ?= python3
# Pinned here, not in pyproject.toml, which must accept whatever torch a vendor has built.
TORCH ?= torch==2.13.0
TRITON ?= 'triton==3.7.1; sys_platform == "linux"'
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# `make versions` tries these, each on the oldest Python for which that torch is built.
OLD_TORCHES := 2.7.1 2.8.0 2.9.1 2.10.0
NEW_TORCHES := 2.11.0 2.12.1 2.14.1 2.15.0 2.16.0
PYTHON_3_10 ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.10*/bin/python) python3.10)
VERSIONS ?= $(OLD_TORCHES) $(NEW_TORCHES)
LEVEL ?= smoke

.PHONY: run test lint vulkan vulkan-driver old-triton versions clean

run: .venv/run.stamp
	$(BIN)/python run_tests.py --device cpu --level smoke $(ARGS)

test: .venv/dev.stamp
	$(BIN)/python -m pytest tests -n auto --dist loadfile $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A young C++ port, on a software driver: Debian's mesa-vulkan-drivers and libvulkan1.
vulkan: .venvs/torchvulkan/stamp
	@ls /usr/share/vulkan/icd.d/lvp_icd*.json > /dev/null 2>&1 || $(MAKE) vulkan-driver
	VK_ICD_FILENAMES=$$(ls /usr/share/vulkan/icd.d/lvp_icd*.json | head -1) PYTHONPATH=.venvs/torchvulkan \
	$(BIN)/python run_tests.py --import torchvulkan --device vulkan -j 2 --level $(LEVEL) \
		--expect tests/ports/torchvulkan.toml $(ARGS)

vulkan-driver:
	$(SUDO) apt-get update -qq
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq mesa-vulkan-drivers libvulkan1 > /dev/null

# The Triton that Ascend's is based on, under its interpreter.
old-triton: .venvs/triton-3.2/stamp
	PYTHONPATH=.venvs/triton-3.2 $(BIN)/python run_tests.py --device cpu --level $(LEVEL) \
		kernels triton reductions suites/optimizers/test_fused_adam_swa.py \
		suites/distributed/test_autotune_sync.py $(ARGS)

# PyPI has only CUDA builds of these, which share most of their 5 GB each through uv's cache.
versions: $(VERSIONS:%=torch-%)

torch-%: .venvs/torch-%/stamp
	.venvs/torch-$*/bin/python run_tests.py --device cpu --level $(LEVEL) $(ARGS)

clean:
	rm -rf .venv .venvs dist

.PRECIOUS: .venvs/torch-%/stamp
.venvs/torch-%/stamp: .venv/uv.stamp
	$(BIN)/uv venv --quiet --clear --python $(if $(filter $*,$(OLD_TORCHES)),$(PYTHON_3_10),$(BIN)/python) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) torch==$* --editable .
	touch $@

.venvs/torchvulkan/stamp: .venv/run.stamp
	$(BIN)/pip install --quiet --no-deps --only-binary :all: --upgrade --target $(@D) torchvulkan==0.2.1
	touch $@

.venvs/triton-3.2/stamp: .venv/run.stamp
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) triton==3.2.0 setuptools
	touch $@

.venv/uv.stamp: .venv/run.stamp
	$(BIN)/pip install --quiet uv
	touch $@

.venv/run.stamp: pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) $(TRITON) --editable .
	touch $@

.venv/dev.stamp: .venv/run.stamp
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@
