PYTHON ?= python3
BIN := .venv/bin
# The Voila template is installed as a copy, so a change to it needs a new install.
PACKAGING := pyproject.toml $(wildcard voila_templates/gpudash/*)
CPU_TORCH ?= $(error Set CPU_TORCH to what installs a CPU build: a wheel, or pip's arguments)
SIMULATED := $(BIN)/python -m tests.cudasim

.PHONY: run simulate test test-oldest test-cpu lint format bench against-hta

run: .venv/installed
	$(BIN)/gpudash serve $(ARGS)

simulate: .venv/installed-dev
	CUDASIM_KERNEL_US=150 $(SIMULATED) $(BIN)/gpudash serve $(ARGS)

test: .venv/installed-dev .venv/has-chromium
	$(BIN)/python -m pytest $(ARGS)

# The browser tests bring their own ipykernel 6, in `make test`.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest -m "not ipykernel7" --ignore tests/browser $(ARGS)

# The simulator needs a CUDA build, so the tests that use it are skipped.
test-cpu: .venv-cpu/installed
	CI= .venv-cpu/bin/python -m pytest $(ARGS)

lint: .venv/installed-dev node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

format: .venv/installed-dev node_modules
	$(BIN)/ruff format .
	npm run --silent format

# On the simulator's two GPUs. `make bench SIMULATED=` uses this machine's.
bench: .venv/installed-dev .venv/has-chromium .peers/installed
	$(SIMULATED) $(BIN)/python -m benchmarks.sampler
	$(SIMULATED) .peers/bin/python -m benchmarks.peers.monitors
	$(SIMULATED) $(BIN)/python -m benchmarks.dashboard --slowdown
	CUDASIM_DEVICES=8 $(SIMULATED) $(BIN)/python -m benchmarks.dashboard
	$(SIMULATED) $(BIN)/python -m benchmarks.gil
	$(SIMULATED) $(BIN)/python -m benchmarks.long_run
	CUDASIM_DEVICES=8 $(SIMULATED) $(BIN)/python -m benchmarks.long_run
	$(SIMULATED) $(BIN)/python -m benchmarks.leaving
	$(SIMULATED) $(BIN)/python -m benchmarks.published 2
	CUDASIM_DEVICES=8 $(SIMULATED) $(BIN)/python -m benchmarks.published 1
	$(BIN)/python -m benchmarks.day_recording
	$(SIMULATED) $(BIN)/python -m benchmarks.snapshots
	TORCH_CPP_LOG_LEVEL=ERROR $(SIMULATED) $(BIN)/python -m benchmarks.holders
	$(SIMULATED) $(BIN)/python -m benchmarks.traces
	$(SIMULATED) $(BIN)/python -m benchmarks.duty_cycle

against-hta: .venv/installed .peers/installed
	$(BIN)/python -m benchmarks.against_hta .peers/bin/python $(ARGS)

.peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet --requirement $<
	touch $@

.venv-oldest/installed: REQUIREMENTS := 'torch==2.11.*' 'ipykernel==6.*'
.venv-cpu/installed: REQUIREMENTS = $(CPU_TORCH)
.venv-%/installed: $(PACKAGING)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(REQUIREMENTS) --editable '.[dev]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: $(PACKAGING) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: $(PACKAGING) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

.venv/has-chromium: | .venv/installed-dev
	test -n "$$CHROMIUM" || command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium \
		|| echo "No Chromium, so the browser tests will be skipped."
	touch $@

node_modules: package-lock.json
	npm ci --silent
	touch $@
