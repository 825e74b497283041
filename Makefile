PYTHON ?= python3
PIP_FLAGS ?= --quiet
# On Linux, PyPI's PyTorch brings gigabytes of CUDA. Without a GPU, this index is tried first.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
VENV := .venv
BIN := $(VENV)/bin
# The same packages, but with Flower 1.39 in front, the last release whose SuperNodes speak gRPC.
GRPC_VENV := .venv-grpc
PEERS_VENV := .venv-peers

.PHONY: demo test test-faults test-slow lint bench keys

demo: $(VENV)/.installed
	$(BIN)/fedsense run --engine ray strategy=fedrepa num-rounds=10
	$(BIN)/fedsense run --engine ray strategy=feduhd
	export PATH="$$PWD/$(BIN):$$PATH" && cd "$$(mktemp -d runs/diary-XXXX)" \
		&& python ../../examples/tutorial_data.py \
		&& fedsense run data-dir=study strategy=pooled output-dir=run \
		&& fedsense diary run new -o "$$PWD/diary"

# Two workers fill two cores, where further threads would only wait for each other.
test test-slow: export OMP_NUM_THREADS = 1

test: $(VENV)/.installed $(GRPC_VENV)/.installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-faults: $(VENV)/.installed $(GRPC_VENV)/.installed
	$(GRPC_VENV)/bin/python -m pytest -m faults

test-slow: $(VENV)/.installed $(PEERS_VENV)/.installed
	$(BIN)/pytest -m slow --numprocesses 2 --dist worksteal

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed $(PEERS_VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

keys: $(VENV)/.installed
	$(BIN)/python -m tools.key_lists

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	@[ "$$(uname)" != Linux ] || nvidia-smi >/dev/null 2>&1 \
		|| $(BIN)/pip install $(PIP_FLAGS) --no-deps --retries 0 --timeout 10 --index-url $(TORCH_CPU_INDEX) \
			'torch>=2.6' 'torchvision>=0.21' 2>/dev/null \
		|| echo "PyTorch's CPU build is out of reach, so the larger one from PyPI is installed."
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[dev]'
	touch $@

$(GRPC_VENV)/.installed: $(VENV)/.installed
	$(PYTHON) -m venv $(GRPC_VENV)
	$(GRPC_VENV)/bin/pip install $(PIP_FLAGS) --editable '.[grpc]'
	$(BIN)/python -c 'import site; print(site.getsitepackages()[0])' \
		> "$$($(GRPC_VENV)/bin/python -c 'import site; print(site.getsitepackages()[0])')/zz-shared.pth"
	touch $@

$(PEERS_VENV)/.installed:
	$(PYTHON) -m venv $(PEERS_VENV)
	$(PEERS_VENV)/bin/pip install $(PIP_FLAGS) wristpy==0.2.10 scikit-digital-health==0.17.18
	touch $@
