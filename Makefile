PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEXT_VENV ?= .venv-text

# The tests start many interpreters. They share bytecode, made on first import rather than for all that is installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-text install

demo: $(VENV)/runtime
	$(BIN)/distimvh demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

# The sentence encoder brings PyTorch, so it gets an environment of its own.
test-text: $(TEXT_VENV)/installed
	$(TEXT_VENV)/bin/python -m pytest -m text tests/test_from_text.py

install: $(VENV)/development

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/runtime: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/development: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile -e '.[dev]'
	touch $@

$(TEXT_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(TEXT_VENV)
	$(TEXT_VENV)/bin/pip install --quiet --no-compile -e '.[test-text]'
	touch $@
