# Every target sets up what it needs in $(VENV). An environment that is already there is added to.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# The tests' tensors are tiny, and the benchmarks compare one thread with one thread.
export OMP_NUM_THREADS := 1

.PHONY: demo test test-formats fuzz lint format benchmarks install

demo: install
	$(BIN)/python examples/demo.py

test: install
	$(BIN)/python -m pytest -q -n $(JOBS) --dist worksteal $(ARGS)

# Needs TensorFlow and PyTorch, several GB, so neither `test` nor CI has it.
test-formats: install
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[tensorflow,torch]'
	$(BIN)/python -m pytest -q tests/export/other_formats.py $(ARGS)

fuzz: install
	$(BIN)/python -m tests.fuzz --backend native --count 5000 --jobs $(JOBS) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

benchmarks: install
	$(BIN)/python -m benchmarks.conformance
	$(BIN)/python -m benchmarks.speed --chart docs/speed.svg
	$(BIN)/python -m benchmarks.first_calls
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.costs

install: $(INSTALLED)

$(INSTALLED): setup.cfg pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[onnx,dev]'
	@# pip leaves an editable install uncompiled, which would triple the time of importing it.
	$(BIN)/python -m compileall -q dy2st transformers
	touch $@
