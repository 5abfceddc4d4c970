PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# LeRobot 0.7 needs Python 3.12 and about 6 GB, so its environment is kept outside the checkout.
PYTHON312 ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.12*/bin/python) python3.12)
INTEROP ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rlds-bridge-ci/interop
INTEROP_INSTALL := $(BIN)/uv pip install --quiet --python $(INTEROP)/bin/python --no-deps

.PHONY: setup demo test test-gpu benchmark-gpu interop lint docs lock

setup: $(READY)

$(READY): setup.cfg requirements-dev.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.lock --editable '.[dev,gcs,hdf5,hf,ray,s3,teleop,tf]'
	touch $@

demo: $(READY)
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && export RLDS_BRIDGE_CACHE="$$folder/cache" && \
	$(BIN)/python teleop_examples/real_robot.py --log_dir "$$folder/recording" --scripted 5 && \
	$(BIN)/rlds-bridge demo "$$folder/recording" && \
	$(BIN)/rlds-bridge convert "$$folder/recording" "$$folder/lerobot"

test: $(READY)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal --quiet

# These two use the Python at hand, which has the torch that suits its GPU. They install nothing.
FROM_CHECKOUT := PYTHONPATH="$(CURDIR)/bridge:$(CURDIR)/logger$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)

test-gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no GPU.')"
	TRITON_INTERPRET=0 $(FROM_CHECKOUT) -m pytest -m gpu tests/gpu tests/torch/test_pinned_memory.py $(ARGS)

benchmark-gpu:
	$(FROM_CHECKOUT) benchmarks/training.py $(ARGS)

interop: $(READY)
	test -x $(INTEROP)/bin/python || $(BIN)/uv venv --quiet --python $(PYTHON312) $(INTEROP)
	$(INTEROP_INSTALL) --requirement tests/interop/requirements.lock --editable .
	$(INTEROP_INSTALL) --requirement tests/interop/requirements-v2.1.lock --target $(INTEROP)/lerobot-v2.1
	$(INTEROP)/bin/python -m pytest --quiet --confcutdir tests/interop tests/interop

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=bridge:logger $(BIN)/lint-imports --no-cache

docs: $(READY)
	for page in api catalogue plot; do $(BIN)/python docs/make_$$page.py; done

# Versions already in a lock stay; pass ARGS=--upgrade to move them.
lock:
	$(BIN)/uv pip compile setup.cfg tests/interop/requirements.in --universal --python-version 3.12 --no-header \
		--no-annotate --quiet --output-file tests/interop/requirements.lock $(ARGS)
	$(BIN)/uv pip compile setup.cfg --all-extras --universal --python-version 3.10 --no-header --no-annotate \
		--quiet --output-file requirements-dev.lock $(ARGS)
