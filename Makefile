PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint benchmark benchmark-learning

demo: .venv/core
	$(BIN)/steeple tune examples/forager.yaml

test: .venv/dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev .venv-peers/ready
	$(BIN)/python benchmarks/train.py --peers .venv-peers/bin/python $(ARGS)

benchmark-learning: .venv/dev .venv-peers/ready
	$(BIN)/python benchmarks/learning.py --peers .venv-peers/bin/python $(ARGS)

.venv/core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Steeple needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/core
	$(INSTALL) --editable '.[dev,box2d,tensorboard]'
	touch $@

# SBX brings nightly packages, so the peers get an environment of their own.
.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement benchmarks/peers.txt
	touch $@
