PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -q -n 2 --dist worksteal
OLDEST_DASK := $(shell sed -n 's/^ *"dask\[.*\]>=\([0-9.]*\),.*/\1/p' pyproject.toml)

# The tests start many processes, and each would compile Dask and pandas again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-slow test-all test-oldest lint bench

demo: .venv/installed
	$(BIN)/python examples/flights.py

docs: .venv/installed
	$(BIN)/python docs/reference.py

test: .venv/installed
	$(BIN)/python $(PYTEST) -m "not (exhaustive or processes or slow)"

test-slow: .venv/installed
	$(BIN)/python $(PYTEST) -m "not exhaustive and (processes or slow)"

test-all: .venv/installed
	$(BIN)/python $(PYTEST) -m ""
	$(MAKE) test-oldest

# The tests of test and test-slow, or those in TESTS=..., on the oldest Dask that pyproject.toml admits.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python $(PYTEST) $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Every table of docs/performance.md, in its order. It takes three hours, and 7 GB under DATA.
DATA ?= benchmarks/data
bench: .venv/installed .venv-tpcds/installed .venv-peers/installed
	.venv-tpcds/bin/python -m benchmarks.tpcds --data $(DATA)
	$(BIN)/python -m benchmarks.tpch --data $(DATA)
	.venv-peers/bin/python -m benchmarks.tpch --engines djoin-cluster daft spark --data $(DATA)
	$(BIN)/python -m benchmarks.tpch --decimals --data $(DATA)
	$(BIN)/python -m benchmarks.tpch orders --data $(DATA)
	$(BIN)/python -m benchmarks.tpch shuffled --queries shape8 --data $(DATA)
	$(BIN)/python -m benchmarks.gil --data $(DATA)
	$(BIN)/python -m benchmarks.stores --data $(DATA)
	$(BIN)/python -m benchmarks --data $(DATA)
	$(BIN)/python -m benchmarks.matching --data $(DATA)
	$(BIN)/python -m benchmarks.windows --data $(DATA)
	$(BIN)/python -m benchmarks.tables
	$(BIN)/python -m benchmarks.starting
	$(BIN)/python -m benchmarks.bags
	$(BIN)/python -m benchmarks.tracking --data $(DATA)

# BenchBox caps pyarrow below the release that the figures are for, so it is installed last and alone.
.venv-tpcds/installed: PINS := tpcgen-cli keyring pydantic pyyaml requests "sqlglot<31" textcharts zstandard
.venv-tpcds/installed: LAST := "benchbox==0.4.*"

# Daft caps pyarrow too. Spark needs Java.
.venv-peers/installed: PINS := --editable ".[peers]"

.venv-oldest/installed: PINS := dask==$(OLDEST_DASK) distributed==$(OLDEST_DASK)

.venv/installed .venv-oldest/installed .venv-tpcds/installed .venv-peers/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "djoin needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv  # pip takes minutes to resolve the S3 test server.
	$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python --editable ".[dev]" $(PINS)
	$(if $(LAST),$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python --no-deps $(LAST))
	touch $@
