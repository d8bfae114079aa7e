PYTHON ?= python3
BIN := .venv/bin
# pip compiles nothing below, so Python must keep what it compiles: torch takes 20 s to import from source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs results

demo: .venv/.installed
	$(BIN)/cgu demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed-dev
	$(BIN)/python docs/generate.py

results: .venv/.installed
	$(BIN)/python -m benchmarks.publish

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[demo]"
	touch $@

.venv/.installed-dev: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[dev,domainbed]"
	touch $@ .venv/.installed
