PYTHON ?= python3
BIN := .venv/bin

# The tests start many processes, and each would compile Dask and pandas again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench

demo: .venv/installed
	$(BIN)/python examples/flights.py

test: .venv/installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

test-all: .venv/installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m ""

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "djoin needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv  # pip takes minutes to resolve the S3 test server.
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@
