PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test bench gpu pins

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[aws,coco,dev]"
	touch $@

demo: install
	$(BIN)/python -m raysweep sweeps/lorot_lambda.py --demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

bench: install
	$(BIN)/python -m benchmarks --write

# The versions that cluster nodes install: those that are installed here.
pins: install
	$(BIN)/pip list --format=freeze --exclude raysweep --exclude pip > cluster/constraints.txt

# Needs neither Ray nor MLflow, so it also runs on a bare GPU machine: make gpu BIN=/usr/bin
gpu:
	$(BIN)/python -m pytest -m gpu tests/gpu
	$(BIN)/python -m benchmarks machine full_device streaming
