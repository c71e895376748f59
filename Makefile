PYTHON ?= python3
# A prefix for the commands that start Ray, such as a network sandbox.
RAY_WRAPPER ?=
BIN := .venv/bin

.PHONY: demo install quick test lint bench docs figures constraints

demo: install
	$(RAY_WRAPPER) $(BIN)/rayca sweep tune_configs/quickstart.yaml --out runs/quickstart
	$(BIN)/rayca report runs/quickstart

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rayca needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,docs]'
	$(BIN)/pip install --quiet --no-deps icu-sepsis==2.0.1  # only its tables are read, and it asks for the retired gym
	touch $@

QUICK_TESTS := arrays cells cli design effects_parts inference reader real_files saving statistics
quick: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadgroup $(QUICK_TESTS:%=tests/test_%.py)

test: lint
	OMP_NUM_THREADS=1 $(RAY_WRAPPER) $(BIN)/pytest -q --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench SECTIONS="on_ray.sweep ..."` runs others than those beside the peers.
bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,peers]'
	$(RAY_WRAPPER) $(BIN)/python -m benchmarks $(SECTIONS)

docs: install
	$(BIN)/mkdocs build --strict
	@echo Open site/index.html

# Each paper's figures and tables, from the stored rows.
figures: install
	$(BIN)/python analysis/papers.py runs/figures

# Pin what is installed now. A local suffix such as +cpu names a build, not a version.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
