PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Triton pins NumPy 1, and so has an environment of its own.
export TRITON_VENV ?= .venv-triton
# The packages that must run where ONNX Runtime is not installed.
export PACKAGES_VENV ?= .venv-packages
# Pythons for aarch64, which run under qemu-user.
AARCH64_VENV ?= .venv-aarch64

.PHONY: demo test test-models test-aarch64 test-aarch64-short lint bench bytecode

demo: $(VENV)/.core
	$(BIN)/ge demo

test: $(VENV)/.test bytecode
	$(BIN)/pytest -q -n auto

test-models: $(VENV)/.test-models $(TRITON_VENV)/.installed $(PACKAGES_VENV)/.installed bytecode
	$(BIN)/pytest -q -n auto -m models

# Emulation is ten times slower, so these take the tests that reach code which depends on the processor.
pytest_on = PYTHONPATH=$(CURDIR) NATIVE_PYTHON=$(abspath $(BIN)/python) $(AARCH64_VENV)/bin/$(1) -m pytest -q
BYTES := tests/codegen/cube/test_byte_products.py
GROUPED_BYTES := tests/codegen/cube/test_grouped_bytes.py::test_one_kernel_serves_any_number_of_rows
STREAMS := tests/device/memory/test_streams.py

# With i8mm and SVE: a file from x86, products of bytes and of 4-bit weights, masked tails, and threads in a fork.
test-aarch64-short: $(AARCH64_VENV)/.installed $(VENV)/.test bytecode
	$(call pytest_on,neoverse-v1) tests/aarch64 $(BYTES)::test_the_greatest_products_of_each_kind \
		$(GROUPED_BYTES) tests/codegen/vector/test_vector.py::test_symbolic_shapes \
		$(STREAMS)::test_threads_share_the_blocks_of_a_large_task_in_a_fork

# Then bytes on a core without dot products, and all kinds of kernel, the executor and files on a core with them.
test-aarch64: test-aarch64-short
	$(call pytest_on,cortex-a72) tests/aarch64 $(BYTES) $(GROUPED_BYTES) \
		-k "emulated_core or greatest or deep or full_range or any_number_of_rows"
	$(call pytest_on,neoverse-n1) tests/codegen/maths tests/codegen/vector tests/codegen/cube tests/device/runtime \
		tests/codegen/custom/test_kernels.py::test_inputs_outputs_attributes_and_symbolic_sizes \
		tests/frontends/onnx/test_trees.py::test_any_number_of_rows_through_a_deep_tree \
		$(STREAMS)::test_a_fault_on_one_stream_names_its_op_and_stops_the_others \
		tests/model/om/test_om.py tests/model/om/test_stored.py -k "not ($(NOT_EMULATED))"

# Slow tests within those folders that cross-compile, are about fusion, the cache or a debug mode, or repeat a kernel.
NOT_EMULATED := other_targets or other_processors or only_looks_like or many_layers or reach_what_they_reach \
	or warm_cache or stray_element or goes_unnoticed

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

$(AARCH64_VENV)/.installed: pyproject.toml tests/aarch64/install.sh | $(BIN)/python
	tests/aarch64/install.sh $(AARCH64_VENV) $(BIN)/python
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
