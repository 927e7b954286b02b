PYTHON_VERSION := $(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

# An interpreter is identified by running it: a pyenv shim can exist without its version.
CHECK_VERSION = import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(PYTHON_VERSION)")

.PHONY: demo test lint docs benchmark FORCE

demo: $(VENV)/examples.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/test.installed
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Build from scratch: an incremental build does not repeat the warnings of unchanged pages.
docs: $(VENV)/docs.installed
	rm -rf build/docs docs/generated
	$(BIN)/python -m sphinx --fail-on-warning --quiet docs build/docs
	@echo "Open build/docs/index.html"

benchmark: $(VENV)/dev.installed
	$(BIN)/python -m benchmarks

$(VENV)/%.installed: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Create the environment, or replace it if it is broken or has another Python version.
# PYTHON=/path/to/python selects an interpreter that is not on PATH.
$(VENV)/pyvenv.cfg: FORCE
	@$(BIN)/python -c 'import pip; $(CHECK_VERSION)' 2>/dev/null && exit; \
	for python in "$(PYTHON)" python$(PYTHON_VERSION) python3 \
			"$$(uv python find --system $(PYTHON_VERSION) 2>/dev/null)"; do \
		"$$python" -c '$(CHECK_VERSION)' 2>/dev/null || continue; \
		echo "Creating $(VENV) with Python $(PYTHON_VERSION)"; \
		exec "$$python" -m venv $(if $(wildcard $@),--clear) $(VENV); \
	done; \
	echo "Python $(PYTHON_VERSION) not found: install it from python.org, or run" \
		"'uv python install $(PYTHON_VERSION)' or 'pyenv install $(PYTHON_VERSION)'." >&2; \
	exit 1
