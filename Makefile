PYTHON ?= python3
VENV ?= .venv
RANKS ?= 2
BIN = $(VENV)/bin

.PHONY: demo demo-audit test test-all test-setup lint jobs

# The default suite on real MPI ranks and a simulated GPU, with the generated tests of two shapes
# alone. Ranks may outnumber cores, so idle ones sleep.
demo: $(VENV)/.demo
	mkdir -p reports
	rm -f reports/demo.jsonl reports/demo.html
	MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=100 \
		$(BIN)/mpiexec -n $(RANKS) $(BIN)/python -m coherence.run --backend sim --out reports/demo.jsonl \
		$(foreach shape,tiny small page medium long ladder large last,--exclude shape=$(shape))

# A halo code over a stand-in for the HIP runtime. One run proves its bug, and --force makes it fail.
# Without the bug its overlap is a possible race, which --confirm clears; with `unpack`, it proves one.
BUG ?= memset
STAND_IN = $(abspath build/stand-in)
AUDIT = $(BIN)/coherence audit
HALO = $(BIN)/mpiexec -n $(RANKS) build/halo_app
demo-audit: $(VENV)/.demo
	$(MAKE) --silent -C tests/stand_in OUT=$(STAND_IN) hip
	$(BIN)/mpicxx -std=c++17 -g -pthread -DWITH_BLASLT -Itests/stand_in/include \
		docs/examples/halo_app.cpp -L$(STAND_IN) -Wl,-rpath,$(STAND_IN) -lhipblaslt -lamdhip64 \
		-o build/halo_app
	$(AUDIT) --out build/audit -- $(HALO) --bug $(BUG); test $$? = 1
	test $(BUG) = descriptor || { $(AUDIT) --force build/audit -- $(HALO) --bug $(BUG); test $$? = 1; }
	$(AUDIT) --out build/audit-correct -- $(HALO); test $$? = 5
	$(AUDIT) --confirm build/audit-correct -- $(HALO)
	$(AUDIT) --out build/audit-unpack -- $(HALO) --bug unpack; test $$? -ge 4
	$(AUDIT) --confirm build/audit-unpack -- $(HALO) --bug unpack; test $$? = 1

# One file on each core at a time. A file stays in one worker, so that its fixtures are built once.
# Each worker that needs Slurm starts its own, with a private network for its ports.
PYTEST = $(BIN)/python -m pytest -n auto --dist loadfile --no-loadscope-reorder
test: $(VENV)/.test
	$(PYTEST) -m 'not long' $(ARGS)

test-all: test test-setup
	$(PYTEST) -m long $(ARGS)

# All that the tests need from the network.
test-setup: $(VENV)/.test build/wheels/.fetched

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

# Writes each ready script again, with the command that its header names.
jobs: $(VENV)/.demo
	set -e; for script in jobs/sweep-*.sh; do \
		eval "$(BIN)/$$(sed -n 's/^# Made by: //p' $$script)" > $$script.new; \
		mv $$script.new $$script; \
	done

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed: make PYTHON=/path/to/python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[local]'
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[local,cuda,test,dev]'
	touch $@ $(VENV)/.demo

# The folder of docs/install.md, made by that page's own commands, and what a laptop adds to it.
build/wheels/.fetched: pyproject.toml docs/install.md | $(BIN)/python
	rm -rf $(@D)
	sed -En '/^python3 -m pip (wheel|download) /s| wheels| $(@D)|p' docs/install.md | \
		PATH="$(abspath $(BIN)):$$PATH" PIP_QUIET=1 sh -e
	$(BIN)/python -m pip download --quiet --dest $(@D) hatchling mpich
	touch $@
