PYTHON ?= python3
BIN := .venv/bin
# pip compiles no editable source, and where Python may not write bytecode, every trial would compile it again.
COMPILE = $(BIN)/python -m compileall -q agents db orchestrator

# The emulated devices that infra/install_emulators.sh installs: a software GPU for WebGPU, and two GPUs for OpenVINO.
SOFTWARE_GPU = env VK_ICD_FILENAMES=$(wildcard $(CURDIR)/.lavapipe/share/vulkan/icd.d/lvp_icd.*.json)
EMULATED = $(SOFTWARE_GPU) infra/gpu_rig/run
# Its findings would be about other tests, if any ran beside it.
NEEDS_QUIET = tests/emulated/test_gpu_rig.py
TENSORRT_ADAPTER = */runtimes/tensorrt*.py

.PHONY: demo test test-checkpoints test-browser emulators test-emulated contract test-faults test-partitions lint docs bench constraints

demo: .venv/installed
	$(BIN)/ridgeline optimize builtin:transformer --time-limit 30s

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile --ignore tests/emulated --ignore tests/faults --ignore tests/browser --ignore tests/checkpoints

test-checkpoints: .venv-torch/installed
	PLAIN_PYTHON=$(CURDIR)/$(BIN)/python .venv-torch/bin/python -m pytest -q -n 2 --timeout 600 \
		tests/checkpoints tests/contract -k 'checkpoints or torch'

test-browser: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile tests/browser

emulators: .venv/installed-dev
	infra/install_emulators.sh

test-emulated: emulators
	$(EMULATED) $(BIN)/pytest -q --timeout 900 $(NEEDS_QUIET)
	$(EMULATED) $(BIN)/pytest -q --timeout 900 -n 2 --dist loadfile tests/emulated --ignore $(NEEDS_QUIET)
	$(EMULATED) env PYTHONPATH=$(CURDIR)/tests/standins $(BIN)/pytest -q -n 2 tests/contract -k "not cpu"
	$(BIN)/coverage run --include '$(TENSORRT_ADAPTER)' -m pytest -q tests/unit/test_tensorrt.py
	$(BIN)/coverage report --show-missing --fail-under 100

contract: .venv/installed-dev
	$(BIN)/pytest -v --noconftest tests/contract

test-faults: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile tests/faults

test-partitions: .venv/installed-dev
	$(BIN)/pytest -q -m slow --timeout 600

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 agents
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin agents
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python infra/write_cli_reference.py
	$(BIN)/python infra/write_python_reference.py

bench: emulators .venv-torch/installed
	.venv-torch/bin/pip install -q jiwer
	$(PYTHON) -m venv .venv-olive
	for env in .venv .venv-torch; do echo $(CURDIR)/$$env/lib/python3*/site-packages; done > $$(echo .venv-olive/lib/python3*/site-packages)/shared.pth
	.venv-olive/bin/pip install -q olive-ai==0.13.0 'opentelemetry-sdk<1.42'
	for script in benchmarks/bench_*.py; do \
		case $$script in *checkpoints*|*optimize*) bin=.venv-torch/bin ;; *) bin=$(BIN) ;; esac; \
		$(SOFTWARE_GPU) PATH="$$PATH:$(CURDIR)/.llamacpp/bin" OLIVE_PYTHON=$(CURDIR)/.venv-olive/bin/python $$bin/python $$script || failed=1; \
	done; exit $${failed:-0}

constraints: .venv-torch/installed
	.venv-torch/bin/pip list --format=freeze --exclude ridgeline --exclude pip --exclude setuptools --exclude uv > infra/constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -c infra/constraints.txt -e .
	$(COMPILE)
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -c infra/constraints.txt -e '.[dev]'
	$(COMPILE)
	touch $@ .venv/installed

# The package as a user installs it, with PyTorch. All else comes from .venv, which stays without.
.venv-torch/installed: .venv/installed-dev $(shell find agents db orchestrator -type f -not -name '*.pyc')
	$(PYTHON) -m venv .venv-torch
	echo $(CURDIR)/.venv/lib/python3*/site-packages > $$(echo .venv-torch/lib/python3*/site-packages)/shared.pth
	.venv-torch/bin/pip install -q -c infra/constraints.txt '.[torch]'
	touch $@
