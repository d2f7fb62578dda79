PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TEXT_VENV ?= .venv-text
XDG_CACHE_HOME ?= $(HOME)/.cache
export DISTIMVH_SERVICES ?= $(XDG_CACHE_HOME)/distimvh-services
MINIO := $(DISTIMVH_SERVICES)/minio/bin/minio
AZURITE := $(DISTIMVH_SERVICES)/azurite/node_modules/.bin/azurite-blob

# The tests start many interpreters. They share bytecode, made on first import rather than for all that is installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-services test-text lint kernels install

demo: $(VENV)/runtime
	$(BIN)/distimvh demo

test: install
	$(MAKE) --no-print-directory -j 2 lint kernels
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Otherwise each process of the tests would compile the same kernels at the same time.
kernels: install
	$(BIN)/distimvh warm

# Real services on loopback. A program that cannot be installed stops nothing: its tests skip, and say why.
test-services: $(VENV)/services $(MINIO) $(AZURITE)
	$(BIN)/pytest tests/services
	$(BIN)/pytest -m more_cpus

$(MINIO):
	-micromamba create --quiet --yes --prefix $(DISTIMVH_SERVICES)/minio --channel conda-forge minio-server

$(AZURITE):
	-npm install --no-audit --no-fund --loglevel error --prefix $(DISTIMVH_SERVICES)/azurite azurite@3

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

$(VENV)/services: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile -e '.[test-services]'
	touch $@

$(TEXT_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(TEXT_VENV)
	$(TEXT_VENV)/bin/pip install --quiet --no-compile -e '.[test-text]'
	touch $@
