PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.product
	$(BIN)/deteval evaluate examples/truth.json examples/detections.json \
		--by weather --by occluded --out run.duckdb --report report.html --image-dir examples/pictures

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/sqlfluff lint sql

bench: .venv/.bench
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.jobs
	$(BIN)/python -m benchmarks.shapes
	$(BIN)/python -m benchmarks.lvis

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One stamp for each extra: dev, spark, bench.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
