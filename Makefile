PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PINNED := $(INSTALL) --constraint constraints.txt

.PHONY: demo test lint benchmarks

demo: $(VENV)/.runtime
	$(BIN)/prevalence-monitor demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --dist loadfile -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# ONLY names some of them, as in `make benchmarks ONLY="speed alerts"`.
benchmarks: .venv-benchmarks/.peers
	.venv-benchmarks/bin/python -m benchmarks $(ONLY)

$(VENV)/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV). This takes about a minute, once."
	$(BIN)/python $(PINNED) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/python $(PINNED) --editable ".[dev]"
	touch $@

# The peers need older versions than constraints.txt has, so they get a separate environment.
.venv-benchmarks/.peers: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-benchmarks
	.venv-benchmarks/bin/python $(INSTALL) --editable ".[kafka,redis]" -r benchmarks/requirements.txt
	touch $@
