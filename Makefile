BUILD := build
VENV := $(BUILD)/venv
CMAKE_FLAGS ?=
JOBS ?= $(shell nproc)
# The Python version of the node that the kit is for.
KIT_PYTHON ?= 3.12
INSTALL_REQUIREMENTS ?= $(VENV)/bin/pip install --quiet --no-compile

CONFIGURE = cmake -S . --log-level=NOTICE -DWARPWAY_CUFILE_PREFIX=$(CURDIR)/$(BUILD)/cufile $(CMAKE_FLAGS)
COMPILE = MAKEFLAGS=--no-print-directory cmake --build
CTEST = ctest -j 2 --timeout 600 --output-on-failure --test-dir
HEAP_TESTS := '^(heap|mlx5|soft)-'
# gcc 12's LeakSanitizer misreads a loaded library's thread-local block that lies 16 bytes into a
# page, and crashes.
export ASAN_OPTIONS ?= intercept_tls_get_addr=0
# Without bytecode, each of the many processes that import PyTorch would compile it anew.
PYTEST = PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(CURDIR)/$(BUILD)/bytecode \
	PYTHONPATH=$(CURDIR)/$(BUILD)/python $(VENV)/bin/pytest

.PHONY: bench bench-attention bench-heap bench-packed bench-proxy bench-site bench-storage
.PHONY: sanitized-build threads-build test-crash test-heap test-packaging test-rdma test-vllm
.PHONY: bench-group bench-scaling fuzz
.PHONY: all deps demo test test-build test-sanitized test-threads lint check-cft wheel gpu-kit clean

all: deps
	$(CONFIGURE) -B $(BUILD)
	$(COMPILE) $(BUILD) -j $(JOBS)

# The tests' packages too, so that a user who cannot install them learns it before the build.
deps:
	@tools/install-packages $(BUILD) $(if $(filter test,$(MAKECMDGOALS)),openmpi-bin libopenmpi-dev)

$(BUILD)/demo-model: | all
	rm -rf $@.partial
	$(BUILD)/generate-model $@.partial size 1GB
	mv $@.partial $@

demo: all $(if $(MODEL),,$(BUILD)/demo-model)
	$(BUILD)/warpway load "$(or $(MODEL),$(BUILD)/demo-model)"

$(VENV)/%.installed: tools/%.txt | deps
	test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	$(INSTALL_REQUIREMENTS) -r $<
	touch $@

test-build: $(VENV)/build-requirements.installed deps
	$(CONFIGURE) -B $(BUILD) -DWARPWAY_TESTS=ON -DWARPWAY_PYTHON=ON \
		-DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python
	$(COMPILE) $(BUILD) -j $(JOBS)

test: test-build $(VENV)/test-requirements.installed
	$(CTEST) $(BUILD) $(CTEST_FLAGS)
	$(PYTEST) $(PYTEST_FLAGS)

# Parts of `test` and `test-sanitized`, which .ci/run takes at other times than the rest.
test-heap: test-build sanitized-build
	$(CTEST) $(BUILD) -R $(HEAP_TESTS)
	$(CTEST) $(BUILD)/sanitized -R $(HEAP_TESTS)

test-packaging: test-build $(VENV)/test-requirements.installed
	$(PYTEST) -m packaging

sanitized-build: test-build
	$(CONFIGURE) -B $(BUILD)/sanitized -DWARPWAY_TESTS=ON -DWARPWAY_SANITIZE=address,undefined \
		-DWARPWAY_FATBINS=$(CURDIR)/$(BUILD)
	$(COMPILE) $(BUILD)/sanitized -j $(JOBS)

test-sanitized: sanitized-build $(VENV)/test-requirements.installed
	$(CTEST) $(BUILD)/sanitized $(CTEST_FLAGS)
	WARPWAY_COMMAND=$(CURDIR)/$(BUILD)/sanitized/warpway $(PYTEST) -m "not gpu" \
		tests/python/test_bad_input.py tests/python/test_command.py

# ThreadSanitizer, on the heap suite alone. gcc warns that it does not model fences.
threads-build: deps
	$(CONFIGURE) -B $(BUILD)/threads -DWARPWAY_TESTS=ON -DWARPWAY_CUDA=OFF -DWARPWAY_SANITIZE=thread \
		-DCMAKE_C_FLAGS=-Wno-tsan
	$(COMPILE) $(BUILD)/threads -j $(JOBS) --target heap-suite

test-threads: threads-build
	$(BUILD)/threads/tests/heap/heap-suite cpu threads --rounds 2000

# One boot of an emulated machine that has Soft-RoCE.
test-rdma: test-build
	GUEST_CACHE=$${GUEST_CACHE:-$(BUILD)/guest} tests/in-guest rdma tests/on-rdma $(BUILD)

# Installs and tests HEAD in a new Debian root, which takes root and about 15 GB.
.PHONY: test-new-user
test-new-user:
	@tools/install-packages $(BUILD) debootstrap
	tests/as-new-user $(BUILD)/new-user

# FUZZ names harnesses of tests/fuzz; the default is all of them, for FUZZ_SECONDS each.
FUZZ_SECONDS ?= 600
fuzz:
	@tools/install-packages $(BUILD) clang libclang-rt-dev xz-utils
	$(CONFIGURE) -B $(BUILD)/fuzz -DCMAKE_C_COMPILER=clang -DWARPWAY_FUZZ=ON -DWARPWAY_CUDA=OFF \
		-DWARPWAY_SANITIZE=address,undefined
	$(COMPILE) $(BUILD)/fuzz -j $(JOBS) --target fuzzers
	tests/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZ)

# ctest has short runs of all but the last.
test-crash: test-build
	$(COMPILE) $(BUILD) -j $(JOBS) --target power-test disk-test
	$(BUILD)/tests/crash/kill-test 1000
	$(BUILD)/tests/crash/call-test cpu '*'
	test ! -e $(BUILD)/tests/doubles/libcuda.so.1 || \
		LD_LIBRARY_PATH=$(CURDIR)/$(BUILD)/tests/doubles $(BUILD)/tests/crash/call-test cuda '*'
	GUEST_CACHE=$${GUEST_CACHE:-$(BUILD)/guest} GUEST_SECONDS=$${GUEST_SECONDS:-3600} \
		tests/in-guest disks tests/crash/on-disks $(CURDIR)/$(BUILD)

# vLLM pins its own PyTorch, so it has an environment of its own, of about 9 GB.
test-vllm: wheel
	test -x $(BUILD)/vllm/bin/pip || python3 -m venv $(BUILD)/vllm
	$(BUILD)/vllm/bin/pip install --quiet --no-compile -r tools/vllm-requirements.txt
	$(BUILD)/vllm/bin/pip install --quiet --no-deps --force-reinstall $(BUILD)/wheel/*.whl
	WARPWAY_TEST_VLLM=1 PYTHONDONTWRITEBYTECODE= $(BUILD)/vllm/bin/pytest $(PYTEST_FLAGS) \
		tests/python/test_vllm.py

# clang-tidy's own folder comes first, since its wrapper would start Python for each file.
lint: test-build $(VENV)/test-requirements.installed $(VENV)/lint-requirements.installed
	PATH="$$(echo $(CURDIR)/$(VENV)/lib/*/site-packages/clang_tidy/data/bin):$(CURDIR)/$(VENV)/bin:$$PATH" \
		tools/lint $(BUILD)

$(BUILD)/cft-cuda: tools/cft-requirements.txt | $(VENV)/lint-requirements.installed
	rm -rf $@ $@.partial
	$(VENV)/bin/pip install --quiet --no-compile --no-deps --target $@.partial -r $<
	mv $@.partial $@

check-cft: $(BUILD)/cft-cuda
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" tools/check-cft $(BUILD)/cft $(CURDIR)/$</nvidia/cu13

.PHONY: abi-append abi-rewrite
abi-append: all $(VENV)/test-requirements.installed
	$(VENV)/bin/python -B tests/abi/baseline.py append $(BUILD)

# This also takes changes that would break users, so after a release it calls for a new soname.
abi-rewrite: all $(VENV)/test-requirements.installed
	$(VENV)/bin/python -B tests/abi/baseline.py rewrite $(BUILD)

# The wheel carries liburing, YAJL and ISA-L. FATBINS may name a build whose kernels it takes.
wheel: $(VENV)/build-requirements.installed
	rm -rf $(BUILD)/wheel
	$(VENV)/bin/pip wheel --quiet --no-deps --no-build-isolation -w $(BUILD)/wheel/bare \
		--config-settings=build-dir=$(BUILD)/wheel-objects \
		--config-settings=cmake.define.WARPWAY_FATBINS=$(FATBINS) .
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" auditwheel repair -w $(BUILD)/wheel $(BUILD)/wheel/bare/*.whl
	rm -r $(BUILD)/wheel/bare

.PHONY: soak soak-build
soak-build: test-build
	$(COMPILE) $(BUILD) --target build-soak-gather.so

soak: soak-build $(VENV)/test-requirements.installed
	PYTHONPATH=$(BUILD)/python $(VENV)/bin/python tests/soak/soak.py --programs $(BUILD) $(SOAK_FLAGS)

gpu-kit: soak-build wheel
	PATH="$(CURDIR)/$(VENV)/bin:$$PATH" tools/make-gpu-kit $(BUILD) $(KIT_PYTHON)

bench-site: all wheel $(VENV)/test-requirements.installed
	$(VENV)/bin/pip install --quiet --upgrade -r bench/peers.txt
	$(VENV)/bin/pip install --quiet --no-deps --upgrade --target $(BUILD)/bench-site $(BUILD)/wheel/*.whl

bench: bench-site
	PYTHONPATH=$(BUILD)/bench-site $(VENV)/bin/python bench/compare.py --programs $(BUILD) \
		--output $(BUILD)/comparison.json $(BENCH_FLAGS)

bench-storage: bench-site
	PYTHONPATH=$(BUILD)/bench-site tests/with-udev-record $(VENV)/bin/python bench/storage.py \
		--programs $(BUILD) --output $(BUILD)/storage.json $(BENCH_FLAGS)

bench-packed: bench-site
	PYTHONPATH=$(BUILD)/bench-site tests/with-udev-record $(VENV)/bin/python bench/packed.py \
		--programs $(BUILD) --output $(BUILD)/packed.json $(BENCH_FLAGS)

bench-attention: bench-site
	PYTHONPATH=$(BUILD)/bench-site $(VENV)/bin/python bench/attention.py \
		--output $(BUILD)/attention.json $(BENCH_FLAGS)

bench-group: bench-site
	PYTHONPATH=$(BUILD)/bench-site $(VENV)/bin/python bench/group.py $(BENCH_FLAGS)

bench-scaling: bench-site
	PYTHONPATH=$(BUILD)/bench-site $(VENV)/bin/python bench/scaling.py \
		--programs $(BUILD) --output $(BUILD)/scaling.json $(BENCH_FLAGS)

bench-heap: all $(VENV)/test-requirements.installed
	$(VENV)/bin/python bench/heap.py --programs $(BUILD) --output $(BUILD)/heap.json $(BENCH_FLAGS)

bench-proxy: all
	python3 bench/proxy.py --programs $(BUILD) --output $(BUILD)/proxy.json $(BENCH_FLAGS)

clean:
	rm -rf $(BUILD)
