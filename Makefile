PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start many interpreters. They share bytecode, made on first import rather than for all that is installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test install

demo: $(VENV)/runtime
	$(BIN)/distimvh demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

install: $(VENV)/development

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/development: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile -e '.[dev]'
	touch $@
