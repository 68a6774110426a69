PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
PARALLEL_PYTEST := $(BIN)/pytest --dist worksteal --ignore tests/manual --ignore tests/system
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-e2e test-system test-manual lint docs benchmark benchmark-auto benchmark-batched benchmark-problems benchmark-learning benchmark-channel benchmark-runtime benchmark-tune benchmark-tuners benchmark-aggregates benchmark-claims benchmark-serve benchmark-ui

demo: .venv/core
	$(BIN)/steeple tune examples/forager.yaml

test: .venv/dev
	$(PARALLEL_PYTEST) --numprocesses 3 -m "not e2e" $(ARGS)

# The tests that neither train nor start a process.
test-fast: .venv/dev
	$(PARALLEL_PYTEST) --numprocesses 2 -m "not slow and not e2e" $(ARGS)

# The long tests that go through whole commands, servers or a browser, and kill and resume them.
test-e2e: .venv/dev
	$(PARALLEL_PYTEST) --numprocesses 3 -m e2e $(ARGS)

# The wheel in a clean environment, Ray clusters, database servers, and the web page in a browser.
# One at a time, since Ray's workers have a low priority and starve beside other work.
test-system: .venv/dev
	$(BIN)/pytest tests/system $(ARGS)

# Runs the commands and examples of README.md and docs/.
test-manual: .venv/dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal tests/manual $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual and the API reference in build/site. A broken link or docstring fails it.
docs: .venv/dev
	$(BIN)/mkdocs build $(ARGS)

benchmark: .venv/dev .venv-peers/ready
	$(BIN)/python benchmarks/train.py --peers .venv-peers/bin/python $(ARGS)

benchmark-batched: .venv/dev .venv-peers/ready .venv-rejax/ready
	$(INSTALL) minigrid==3.4.0
	$(BIN)/python benchmarks/batched.py --peers .venv-peers/bin/python --rejax .venv-rejax/bin/python $(ARGS)

benchmark-auto: .venv-auto/ready
	.venv-auto/bin/python benchmarks/auto.py $(ARGS)

benchmark-problems: .venv-problems/ready
	.venv-problems/bin/python benchmarks/problems.py $(ARGS)

benchmark-learning: .venv/dev .venv-peers/ready
	$(BIN)/python benchmarks/learning.py --peers .venv-peers/bin/python $(ARGS)

benchmark-channel: .venv/dev
	$(BIN)/python benchmarks/channel.py $(ARGS)

benchmark-runtime: .venv/dev .venv-rllib/ready
	$(BIN)/python benchmarks/runtime.py --rllib .venv-rllib/bin/python $(ARGS)

benchmark-tune: .venv/dev
	$(BIN)/python benchmarks/tune.py $(ARGS)

benchmark-tuners: .venv/dev .venv-peers/ready
	$(BIN)/python benchmarks/tuners.py --peers .venv-peers/bin/python $(ARGS)

benchmark-aggregates: .venv/dev .venv-rliable/ready
	$(BIN)/python benchmarks/aggregates.py --rliable .venv-rliable/bin/python $(ARGS)

benchmark-claims: .venv/dev
	$(BIN)/python benchmarks/required.py $(ARGS)
	$(BIN)/python benchmarks/rollout_verdicts.py $(ARGS)

benchmark-serve: .venv/dev
	$(BIN)/python benchmarks/serve.py $(ARGS)

benchmark-ui: .venv/dev
	$(BIN)/python benchmarks/ui.py $(ARGS)

.venv/core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Steeple needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/core
	$(INSTALL) --editable '.[dev,atari,box2d,minari,mlflow,mysql,parquet,postgres,ray,sb3,serve,tensorboard,video,wandb,web,envpool]'
	@# gymnax asks for an older Gymnasium than it needs, which would keep the newest from being tested.
	$(INSTALL) --no-deps gymnax
	$(INSTALL) flax seaborn
	touch $@

# SBX brings nightly packages and RLlib pins an older Gymnasium, so the peers get environments of their own.
.venv-%/ready: benchmarks/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
