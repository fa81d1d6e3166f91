PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= $(VENV)/peers
CONDA ?= micromamba

.PHONY: demo test test-quick lint compare

demo: $(VENV)/.installed
	$(BIN)/python train.py --config configs/quickstart.py

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

test-quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest tests --quick -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed

# Comparisons with Detectron2 and transformers, which get an environment of their own.
compare: $(VENV)/.installed-dev $(PEERS)/.installed
	PEERS_ENV=$(PEERS) $(BIN)/python -m pytest -s tests/compare/test_*.py

$(PEERS)/.installed:
	$(CONDA) create --yes --prefix $(abspath $(PEERS)) --override-channels --channel conda-forge \
		"detectron2=0.6=cpu*" safetensors sentence-transformers timm transformers
	touch $@
