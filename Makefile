PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Triton pins NumPy 1, and so has an environment of its own.
export TRITON_VENV ?= .venv-triton
# The packages that must run where ONNX Runtime is not installed.
export PACKAGES_VENV ?= .venv-packages

.PHONY: demo test test-models lint bench bytecode

demo: $(VENV)/.core
	$(BIN)/ge demo

test: $(VENV)/.test bytecode
	$(BIN)/pytest -q -n auto

test-models: $(VENV)/.test-models $(TRITON_VENV)/.installed $(PACKAGES_VENV)/.installed bytecode
	$(BIN)/pytest -q -n auto -m models

# mypy reads the types of the optional packages.
lint: $(VENV)/.lint $(VENV)/.bench $(VENV)/.test-models
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m ge.es_api.generate --check

bench: $(VENV)/.bench $(VENV)/.openvino $(VENV)/.silero bytecode
	$(BIN)/python -m bench
	$(BIN)/python -m bench.families
	$(BIN)/python -m bench.passes
	$(BIN)/python -m bench.state
	$(BIN)/python -m bench.first_result
	$(BIN)/python -m bench.single_calls
	$(BIN)/python -m bench.routines
	$(BIN)/python -m bench.onnx_files
	$(BIN)/python -m bench.quantized
	$(BIN)/python -m bench.transformations

# Tests start many processes, each of which would else compile ge's source if PYTHONDONTWRITEBYTECODE is set.
bytecode: | $(BIN)/python
	$(BIN)/python -m compileall -q ge acl aclruntime ais_bench

$(TRITON_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(TRITON_VENV)
	$(TRITON_VENV)/bin/python -m pip install -q -e ".[triton]"
	touch $@

# ONNX Runtime moves to a folder that is on no path, from which the tests take the right results.
$(PACKAGES_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(PACKAGES_VENV)
	$(PACKAGES_VENV)/bin/python -m pip install -q -e ".[test-packages]"
	$(PACKAGES_VENV)/bin/python -m pip uninstall -q -y onnxruntime
	$(PACKAGES_VENV)/bin/python -m pip install -q --no-deps --upgrade --target $(PACKAGES_VENV)/oracle onnxruntime
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# Its only other dependencies are NumPy and a telemetry package, which this leaves out.
$(VENV)/.openvino: | $(BIN)/python
	$(BIN)/python -m pip install -q --no-deps openvino
	touch $@

# Only its model is wanted.
$(VENV)/.silero: | $(BIN)/python
	$(BIN)/python -m pip install -q --no-deps silero-vad
	touch $@

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
