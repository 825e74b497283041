PYTHON ?= python3
PIP_FLAGS ?= --quiet
VENV := .venv
BIN := $(VENV)/bin
# The same packages, but with Flower 1.39 in front, the last release whose SuperNodes speak gRPC.
GRPC_VENV := .venv-grpc

.PHONY: demo test test-faults test-slow lint bench keys

demo: $(VENV)/.installed
	$(BIN)/fedsense run --engine ray strategy=fedrepa num-rounds=10
	$(BIN)/fedsense run --engine ray strategy=feduhd

test: $(VENV)/.installed $(GRPC_VENV)/.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-faults: $(VENV)/.installed $(GRPC_VENV)/.installed
	$(GRPC_VENV)/bin/python -m pytest -m faults

test-slow: $(VENV)/.installed
	$(BIN)/pytest -m slow

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

keys: $(VENV)/.installed
	$(BIN)/python -m tools.key_lists

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[dev]'
	touch $@

$(GRPC_VENV)/.installed: $(VENV)/.installed
	$(PYTHON) -m venv $(GRPC_VENV)
	$(GRPC_VENV)/bin/pip install $(PIP_FLAGS) --editable '.[grpc]'
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' \
		> "$$($(GRPC_VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/zz-shared.pth"
	touch $@
