# Every target sets up .venv first if it needs to.
PYTHON ?= python3
# Requirements that choose a build of torch, such as TORCH="torch==2.14.1 torchvision==0.29.1". By default, the newest.
TORCH ?=
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install
PYTEST := $(BIN)/pytest -n 2 --dist worksteal
# Installs the extra with the CuPy that suits torch's CUDA, if the Python condition $(1) holds. Two CuPys would clash.
ADD_CUPY = @extra=$$($(BIN)/python -c "import torch; major = str(torch.version.cuda).split('.')[0]; \
	print('cuda' + major if $(1) and major in ('12', '13') else '')") && \
	if [ -n "$$extra" ] && [ ! -e .venv/.installed-$$extra ]; then \
	$(INSTALL) --editable ".[$$extra]" && touch .venv/.installed-$$extra; fi

.PHONY: install dev demo test test-all test-gpu bench ffcv cupy

install: .venv/.installed cupy

demo: install
	$(BIN)/ffcv-pipeline demo

test: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PYTEST) -m "not gpu and not slow"

test-all: test
	$(PYTEST) -m "slow and not gpu"

test-gpu: dev
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'make test-gpu needs a CUDA GPU.')"
	$(BIN)/pytest -m gpu

bench: dev ffcv
	$(INSTALL) --quiet nvidia-dali-cuda130 litdata turboloader
	$(BIN)/python -m benchmarks $(BENCH)

# It asks every time, because an environment is often made on a login node and then used on a GPU.
cupy: .venv/.installed
	$(call ADD_CUPY,torch.cuda.is_available())

# The tests compile the kernels through CuPy, which needs no GPU.
dev: .venv/.installed-dev
	$(call ADD_CUPY,True)

# The peer of the tests and benchmarks. Building it needs libopencv-dev, libturbojpeg0-dev and pkg-config.
# Its own requirements would put opencv-python over the headless build.
ffcv: .venv/.installed
	$(INSTALL) --quiet setuptools assertpy fastargs psutil pytorch-pfn-extras terminaltables tqdm
	$(INSTALL) --quiet --no-deps ffcv==1.0.2

$(BIN)/python:
	@$(PYTHON) -c "import sys; sys.exit(0 if sys.version_info >= (3, 11) else 'Python 3.11 or later is needed: make PYTHON=python3.11 ...')"
	$(PYTHON) -m venv .venv

# The pip that comes with Python 3.11 backtracks through these dependencies for longer than anyone will wait.
.venv/.pip: | $(BIN)/python
	$(INSTALL) --quiet --upgrade pip
	touch $@

.venv/.installed: pyproject.toml | .venv/.pip
	$(INSTALL) $(TORCH) --editable '.[plot]'
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | .venv/.pip
	$(INSTALL) --constraint constraints.txt $(TORCH) --editable '.[dev]'
	touch $@ .venv/.installed
