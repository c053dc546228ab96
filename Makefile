PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# Tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-live test-install test-vm lint docs bench fuzz

run: $(VENV)/.installed
	$(BIN)/jobbus run $(if $(CONFIG),-c $(CONFIG))

test: $(VENV)/.installed-test
	$(BIN)/pytest -n 4 --dist worksteal $(addprefix --ignore tests/,live faults install vm benchmarks)

# Needs root on Debian. The servers go into folders of their own, not onto this system.
test-live: $(VENV)/.installed-test
	tests/live/prepare.sh $(BIN)/python
	$(BIN)/pytest -n 3 --dist worksteal tests/live tests/faults

# Real Slurm and a real kubelet under cgroup v2, in an emulated machine. Needs root on Debian.
test-vm: $(VENV)/.installed-test
	tests/live/prepare.sh $(BIN)/python
	tests/vm/prepare.sh $(BIN)/python
	$(BIN)/pytest tests/vm

test-install: $(VENV)/.installed-test
	$(BIN)/pytest -n 2 tests/install

# Each script prints its figures. BENCH=statsd runs one, and ARGS goes to it.
bench: $(VENV)/.installed-test
	tests/live/prepare.sh $(BIN)/python
	set -e; for script in tests/benchmarks/bench_$(or $(BENCH),*).py; do \
		$(BIN)/python -m tests.benchmarks.$$(basename $$script .py) $(ARGS); done

# SECONDS=600 is for each target. TARGET=host_lists runs one.
fuzz: $(VENV)/.installed-fuzz
	$(BIN)/python -m tests.fuzz.run $(if $(SECONDS),--seconds $(SECONDS)) $(TARGET)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=plugins/jobbus-gflow/src $(BIN)/lint-imports
	$(BIN)/python -m scripts.reference --check

docs: $(VENV)/.installed
	$(BIN)/python -m scripts.reference

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.installed
