PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-fast lint

demo: .venv/.ready
	$(BIN)/python -m pipeline.sweep site_configs/local.py
	$(BIN)/python -m pipeline.sweep site_configs/local.py examples/overshoot.toml

test: .venv/.ready
	$(BIN)/python -m pytest --numprocesses=auto --dist=loadgroup

test-fast: .venv/.ready
	$(BIN)/python -m pytest -m "not dragon" --numprocesses=2

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv .venv

.venv/.ready: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q pipeline
	touch $@
