PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet
INSTALL := $(UV) pip install --python .venv --constraint requirements.lock

.PHONY: demo stream-demo test lint generate graphs lock general msrvtt genre-weights

demo: .venv/base  ## Caption the samples, with no server
	@$(BIN)/reelcap caption samples

stream-demo: .venv/serve  ## Send the samples through Kafka, Triton and Redis
	@$(BIN)/python -m scripts.stream_demo

test: .venv/installed .venv/numpy2  ## Two files at a time, since the stream's tests mostly wait
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed .venv/numpy2
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=.venv/numpy2 $(BIN)/mypy
	$(BIN)/lint-imports

generate: .venv/installed  ## schemas/ and docs/settings.md
	$(BIN)/python -m scripts.generate

graphs: .venv/installed  ## The OpenVINO graphs of the networks in models/
	$(BIN)/python -m scripts.make_graphs

lock: $(BIN)/uv
	$(UV) pip compile pyproject.toml --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate --output-file requirements.lock

general: .venv/installed  ## Gather the pictures into DATA, and rebuild the default bundle
	-$(BIN)/python -m scripts.gather data/training_pictures.csv $(DATA)
	$(BIN)/reelcap train $(DATA) --concepts data/concepts.csv --judgements data/judgements.csv \
		--held-back none --out worker/reelcap/bundles/shipped/general --overwrite

msrvtt: .venv/installed  ## Rebuild that bundle: make msrvtt DATA=path/to/msrvtt
	$(BIN)/reelcap train $(DATA)/train --held-back $(DATA)/val --second-feature \
		--out worker/reelcap/bundles/shipped/msrvtt --overwrite

genre-weights: .venv/installed  ## Rebuild the genre bundle: make genre-weights TABLE=train.csv
	$(BIN)/reelcap genres train $(TABLE) --out worker/reelcap/bundles/shipped/genres --overwrite \
		--descriptions worker/reelcap/bundles/shipped/genres/descriptions.csv

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("reelcap needs Python 3.11+")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# Each of these three adds to what is there, and removes nothing.
.venv/base: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/serve: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[serve]'
	@touch .venv/base $@

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --requirement requirements.lock --editable .
	@touch .venv/base .venv/serve $@

# Triton holds the environment to numpy 1. This copy is for mypy, and to test the worker on it.
.venv/numpy2: | $(BIN)/uv
	$(UV) pip install --python .venv --target $@ 'numpy>=2'
