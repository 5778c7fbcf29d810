PYTHON ?= python3
VENV ?= .venv
# Extra arguments for pip, such as a pinned JAX.
PIN ?=
# Extra arguments for `make reproduce`, such as --quick.
ARGS ?=

# One BLAS thread a worker: idle ones spin, and take the other workers' cores.
PYTEST = OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n auto --maxprocesses 8 --dist loadfile

.PHONY: demo test test-slow lint notebooks reproduce

demo: $(VENV)/installed
	$(VENV)/bin/jaxbound demo

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

notebooks: $(VENV)/installed-dev
	$(VENV)/bin/python -m pytest --nbmake notebooks/*.ipynb

reproduce: $(VENV)/installed-dev
	$(VENV)/bin/python -m benchmarks.reproduce $(ARGS)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet -e . $(PIN)
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet -e ".[dev]" $(PIN)
	touch $@
