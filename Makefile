PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup demo test lint lock

setup: $(READY)

$(READY): setup.cfg requirements-dev.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.lock --editable '.[dev,tf,teleop]'
	touch $@

demo: $(READY)
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && export RLDS_BRIDGE_CACHE="$$folder/cache" && \
	$(BIN)/python teleop_examples/real_robot.py --log_dir "$$folder/recording" --scripted 5 && \
	$(BIN)/rlds-bridge demo "$$folder/recording"

test: $(READY)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal --quiet

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs uv. Versions already in the lock stay; pass ARGS=--upgrade to move them.
lock:
	uv pip compile setup.cfg --all-extras --universal --python-version 3.10 --no-header --no-annotate \
		--quiet --output-file requirements-dev.lock $(ARGS)
