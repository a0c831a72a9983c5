# `make run` and `make test` each set up .venv first. A vendor needs neither: `pip install .`
PYTHON ?= python3
# Pinned here, not in pyproject.toml, which must accept whatever torch a vendor has built.
TORCH ?= torch==2.13.0
TRITON ?= 'triton==3.7.1; sys_platform == "linux"'
BIN := .venv/bin

.PHONY: run test lint clean

run: .venv/run.stamp
	$(BIN)/python run_tests.py --device cpu --level smoke $(ARGS)

test: .venv/dev.stamp
	$(BIN)/python -m pytest tests -n auto --dist loadfile $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv dist

.venv/run.stamp: pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) $(TRITON) --editable .
	touch $@

.venv/dev.stamp: .venv/run.stamp
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@
