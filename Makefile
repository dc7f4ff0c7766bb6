PYTHON ?= python3
BIN := .venv/bin
# A command to run each half of the tests under, such as one that cuts them off from the network.
UNDER ?=

.PHONY: setup demo test test-without-ray test-on-ray lint

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/hctnet demo

# With -j2, the first half uses the cores while the second waits for Ray.
test: test-without-ray test-on-ray

test-without-ray: setup
	OMP_NUM_THREADS=1 nice $(UNDER) $(BIN)/python -m pytest -m "not ray" --numprocesses auto --maxprocesses 4 --dist loadfile

test-on-ray: setup
	$(UNDER) $(BIN)/python -m pytest -m ray

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
