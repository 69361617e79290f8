PYTHON ?= python3
BIN := .venv/bin

# The software GPU that infra/install_test_tools.sh installs.
LAVAPIPE := $(wildcard $(CURDIR)/.lavapipe/share/vulkan/icd.d/lvp_icd.*.json)
ifneq ($(LAVAPIPE),)
test bench: export VK_ICD_FILENAMES ?= $(LAVAPIPE)
endif

.PHONY: demo test contract test-faults lint docs bench constraints

demo: .venv/installed
	$(BIN)/ridgeline sweep builtin:resnet18 --batch 1,4 --threads 1,2

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

contract: .venv/installed-dev
	$(BIN)/pytest -v --noconftest tests/contract

test-faults: .venv/installed-dev
	$(BIN)/pytest -q -m slow --timeout 600

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python infra/write_cli_reference.py

bench: .venv/installed-dev
	for script in benchmarks/bench_*.py; do $(BIN)/python $$script || failed=1; done; exit $${failed:-0}

constraints: .venv/installed-dev
	$(BIN)/pip list --format=freeze --exclude ridgeline --exclude pip --exclude setuptools --exclude uv > infra/constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -c infra/constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -c infra/constraints.txt -e '.[dev]'
	touch $@ .venv/installed
