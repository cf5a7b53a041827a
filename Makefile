PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test check benchmark

demo: .venv/installed-base
	$(BIN)/driftrec demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark ARGS="--data FOLDER"
benchmark: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".$(if $(filter base,$*),,[$*])"
	touch $@
