PYTHON ?= python3
BIN := .venv/bin
TEXT ?= ../shared/data/text
WORDNET ?= /usr/share/wordnet

.PHONY: demo test lint setup model

demo: .venv/base
	@unset ESRERANK_URL; exec $(BIN)/esrerank demo $(if $(FILE),"$(FILE)") $(ARGS)

test: lint
	$(BIN)/pytest

# mypy finds indexer/ and training/ under their installed names through a tree of links.
lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@mkdir -p .venv/links/esrerank
	@for package in indexer training; do ln -sfn ../../../$$package .venv/links/esrerank/$$package; done
	MYPYPATH=.venv/links $(BIN)/mypy -p esrerank -p esrerank.indexer -p esrerank.training

setup: .venv/dev

# Continue the training of the bundled model, and replace it. This is meant for a GPU.
model: .venv/train
	$(BIN)/esrerank train --recipe distill --model bundled --text $(TEXT) --wordnet $(WORDNET) \
		--teacher sentence-transformers/all-mpnet-base-v2 \
		--teacher sentence-transformers/all-MiniLM-L6-v2 \
		--made 6 --epochs 6 --out esrerank/bundled $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("esrerank needs Python 3.11+: set PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/base .venv/dev .venv/train: .venv/%: setup.cfg | $(BIN)/python
	@echo "Installing into .venv" >&2
	@$(BIN)/python -m pip install -qq --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@
