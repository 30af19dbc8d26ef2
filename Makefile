PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(if $(BARE),python3,python$(PYTHON_VERSION))
BIN := .venv/bin
IMAGE ?= barnacle.sif
APPTAINER ?= apptainer

.PHONY: demo test gpu-check image image-cuda12

# PYTHON is run, not looked up, because a pyenv shim is on PATH even when its version is not selected.
# venv does not replace the interpreter links of an existing .venv, so one for another Python version is cleared.
$(BIN)/barnacle: pyproject.toml constraints.txt .python-version
	$(if $(filter $(PYTHON_VERSION).%,$(shell $(PYTHON) -c 'import ensurepip, sys; print(sys.version)' 2>/dev/null)),,\
		$(error Python $(PYTHON_VERSION) with venv is required, and PYTHON=$(PYTHON) is missing or is not that. \
		Install it, or pass PYTHON=/path/to/python$(PYTHON_VERSION)))
	$(PYTHON) -m venv $(if $(wildcard $(BIN)/python$(PYTHON_VERSION)),,--clear) .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,peers]'
	touch $@

# A real run stops at a GPU that it cannot use. The demo takes the CPU instead.
demo: $(BIN)/barnacle
	rm -rf runs/demo
	$(BIN)/python -c 'from barnacle.hardware.gpus import why_unusable; exit(bool(why_unusable()))' \
		|| export CUDA_VISIBLE_DEVICES=; \
	$(BIN)/python -m launch.pretrain --local --preset debug --training.steps 200 --training.validate-every 50 \
		--corpus data/examples/simulated_families.sto --out runs/demo
	$(BIN)/barnacle predict data/examples/simulated_cloverleaf.fasta --out out
	head -n 6 out/simulated_cloverleaf.contacts.tsv
	$(BIN)/barnacle reactivity predict GGGAACGACUCGAGUAGAGUCGAAAAGGCAGCUUCGGCUGCCAAAAGAAACAACAACAACAAC \
		--out out/reactivity.csv --plot out/reactivity.png

test: $(BIN)/barnacle
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# Runs the checks that need a GPU and saves their results in out/gpu. MINUTES sets the time budget. With BARE=1 nothing
# is installed and only the kernels are checked: $(PYTHON) then needs only torch, triton, numpy and pytest.
GPU_PYTHON := $(if $(BARE),PYTHONPATH=.:kernels $(PYTHON),$(BIN)/python)
gpu-check: $(if $(BARE),,$(BIN)/barnacle $(if $(shell command -v nvidia-smi),$(BIN)/.cuda-boosting))
	$(GPU_PYTHON) -m launch.gpu_check --out out/gpu $(if $(MINUTES),--minutes $(MINUTES)) $(if $(BARE),--kernels-only)

# Both builds of XGBoost own the same files. The CUDA build is installed first, so that a failed download breaks nothing.
$(BIN)/.cuda-boosting: $(BIN)/barnacle
	$(BIN)/pip install --quiet --constraint constraints.txt xgboost cupy-cuda13x
	$(BIN)/pip uninstall --quiet --yes xgboost-cpu
	$(BIN)/pip install --quiet --constraint constraints.txt --force-reinstall --no-deps xgboost
	touch $@

image:
	$(APPTAINER) build --force $(IMAGE_OPTIONS) $(IMAGE) Apptainer.def

# For drivers older than 580, and for cards older than Turing.
image-cuda12:
	$(APPTAINER) build --force --build-arg 'BOOSTING=xgboost-cu12 cupy-cuda12x' \
		--build-arg CONSTRAINTS=constraints-cuda12.txt \
		--build-arg PIP_OPTIONS=--extra-index-url=https://download.pytorch.org/whl/cu126 \
		$(IMAGE_OPTIONS) $(IMAGE) Apptainer.def
