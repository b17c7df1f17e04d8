PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-docs test-agents faults fuzz lint docs bench test-live test-real-model test-release test-lowest lock node-packages

demo: .venv/product
	$(BIN)/playhead demo

# Where PYTHONDONTWRITEBYTECODE is set, each process would compile the source again.
# There is one worker more than cores, because some tests wait for a limit to pass.
test: .venv/dev node-packages
	$(BIN)/python -m compileall -q src tests/support
	$(BIN)/pytest -n $$(($$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1)) --dist worksteal \
		-m "not real_agent and not real_model and not release" --ignore tests/docs

# The manual's links, commands and examples.
test-docs: .venv/dev node-packages
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not real_agent" tests/docs

# The real coding agents and frameworks, with made-up keys, a scratch home and a proxy that refuses everything.
test-agents: .venv/dev tests/agents/node_modules
	$(BIN)/python -m compileall -q src
	PLAYHEAD_TEST_AGENTS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup -m real_agent \
		tests/agents tests/blame tests/clients tests/server/console tests/world

# SEED=2 picks other moments.
faults: .venv/dev
	$(BIN)/python -m compileall -q src
	PLAYHEAD_TEST_FAULTS=all PLAYHEAD_TEST_SEED=$(or $(SEED),1) $(BIN)/pytest -n 2 --dist worksteal tests/faults tests/world
	PLAYHEAD_TEST_FAULTS=all $(BIN)/pytest -s tests/limits

# atheris is large, and needs a compiler where it has no wheel. ARGS="tapes --seconds 60" picks one.
fuzz: .venv/dev
	$(BIN)/uv pip install -q --python .venv "atheris>=3,<4"
	nice $(BIN)/python -m fuzz $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/dev
	$(BIN)/python -m tests.docs.cli_reference

bench: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

# Calls each hosted provider whose key is set, for at most $1 in all. One process keeps that count.
test-live: .venv/dev
	PLAYHEAD_TEST_LIVE=1 $(BIN)/pytest -p no:xdist tests/live

# Downloads PyTorch and a small model, unless MODEL_SERVER names a `transformers` command.
MODEL_SERVER ?= $(CURDIR)/.cache/model/bin/transformers
test-real-model: .venv/dev | $(MODEL_SERVER)
	PLAYHEAD_TEST_MODEL_SERVER=$(MODEL_SERVER) $(BIN)/pytest -m real_model -s

# Installs the last commit from a wheel and from a git URL, on Python 3.11 and 3.13.
test-release: .venv/dev
	PLAYHEAD_TEST_RELEASE=1 $(BIN)/pytest -m release

# Installs the working tree afresh: the base alone, then the lowest version of each dependency.
test-lowest: .venv/dev
	PLAYHEAD_TEST_RELEASE=1 $(BIN)/pytest tests/test_install.py

lock: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q uv

.venv/product: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python .venv --compile-bytecode -c requirements-dev.txt -e ".[server]"
	touch $@

.venv/dev: .venv/product
	$(BIN)/uv pip install -q --python .venv --compile-bytecode -r requirements-dev.txt
	touch $@

node-packages: examples/node/node_modules clients/typescript/node_modules

examples/node/node_modules clients/typescript/node_modules tests/agents/node_modules: \
		%/node_modules: %/package-lock.json
	@if node -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null; then \
		npm ci --silent --no-audit --no-fund --prefix $* && touch $@; \
	else echo "Node 22 is not on PATH, so the tests of Node clients will be skipped."; fi

$(CURDIR)/.cache/model/bin/transformers:
	$(PYTHON) -m venv .cache/model
	.cache/model/bin/pip install -q torch "transformers[serving]" requests pillow
