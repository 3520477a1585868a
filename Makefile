# Each target installs what it lacks. docs/contributing/development.md describes them.

ifndef MODEL
MODEL := HuggingFaceTB/SmolLM3-3B
# On a CPU its thinking takes minutes, so a request has to ask for it.
ARGS ?= --quantization int8 --default-chat-template-kwargs '{"enable_thinking": false}'
endif
ARGS ?= --quantization int8
JOBS ?= $(shell nproc)
WERROR ?= OFF
PREFIX ?= /usr/local
# ON or OFF. The build folder remembers it.
CUDA :=

VENV := .venv
CLIENTS_VENV := build/clients-venv
RAY_VENV := build/ray-venv
SCALING_VENV := build/scaling-venv
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
SCRIPTS := .ci/run deploy/router/start $(filter-out %.py %__,$(wildcard scripts/*))

ifneq ($(wildcard ../shared/conformance),)
export TOKENMILL_CONFORMANCE_DIR ?= $(abspath ../shared/conformance)
endif
export JOBS

.PHONY: build run test test-clients soak sanitize tsan lint format clean configure venv
.PHONY: library install deb wheel test-packages test-ray test-scaling gpu-check test-cuda
.PHONY: cuda-venv
.NOTPARALLEL:

build: configure
	cmake --build build/release -j $(JOBS) --target tokenmill

run: build
	build/release/bin/tokenmill serve $(MODEL) $(ARGS)

library: build
	cmake --build build/release -j $(JOBS) --target tokenmill_shared

install: library
	cmake --install build/release --prefix $(PREFIX)

deb: library
	@scripts/install-packages package
	cpack --config build/release/CPackConfig.cmake -B build/packages

wheel:
	@scripts/install-packages build package
	scripts/build-wheel

test: configure venv
	@scripts/install-packages frontends
	cmake -B build/release -DTOKENMILL_TESTS=ON -DTOKENMILL_WERROR=$(WERROR) \
	  -DTOKENMILL_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	cmake --build build/release -j $(JOBS)
	ctest --preset release -j $(JOBS)
	PATH="$$PATH:$(abspath build/llama.cpp/bin)" $(VENV)/bin/pytest -n $(JOBS) --dist loadfile

test-clients: build
	@scripts/install-packages test
	scripts/make-venv $(CLIENTS_VENV) tests/clients/requirements.txt
	$(CLIENTS_VENV)/bin/pytest tests/clients

test-packages: deb wheel
	scripts/test-packages

test-ray: wheel
	scripts/make-venv $(RAY_VENV) tests/ray_data/requirements.txt
	$(RAY_VENV)/bin/uv pip install --quiet --python $(RAY_VENV)/bin/python --reinstall \
	  --no-index --find-links build/packages tokenmill
	$(RAY_VENV)/bin/pytest tests/ray_data

test-scaling: build
	@scripts/install-packages scaling deploy
	scripts/make-venv $(SCALING_VENV) tests/scaling/requirements.txt
	$(SCALING_VENV)/bin/pytest tests/scaling

gpu-check: cuda-venv configure
	@scripts/install-packages test
	cmake -B build/release -DTOKENMILL_TESTS=ON -DTOKENMILL_WERROR=$(WERROR) -DTOKENMILL_CUDA=ON
	cmake --build build/release -j $(JOBS) --target gpu-check

test-cuda: gpu-check build
	ctest --preset release -R '^without_a_gpu'

MINUTES ?= 10
soak: build venv
	$(VENV)/bin/python tests/soak/soak.py --minutes $(MINUTES)

sanitize tsan:
	@scripts/install-packages build test sanitize
	cmake --preset $@
	cmake --build --preset $@ -j $(JOBS)
	ctest --preset $@ -j $(JOBS)

lint: venv
	@scripts/install-packages build lint
	@clang-format-19 --dry-run --Werror $(call sources,'*.cpp' '*.h' '*.cu' '*.cuh')
	shellcheck $(SCRIPTS)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(if $(call sources,'*.py' ':!tests'),$(VENV)/bin/mypy $(call sources,'*.py' ':!tests'))
	scripts/tidy

format: venv
	@scripts/install-packages lint
	@clang-format-19 -i $(call sources,'*.cpp' '*.h' '*.cu' '*.cuh')
	$(VENV)/bin/ruff format

clean:
	rm -rf build

# A first build compiles each folder as one file, which is much quicker from cold.
configure: $(if $(filter ON,$(CUDA)),cuda-venv)
	@scripts/install-packages build
	@test -f build/release/build.ninja || \
	  cmake --preset release -DCMAKE_UNITY_BUILD=ON -DTOKENMILL_TESTS=OFF
	$(if $(CUDA),cmake -B build/release -DTOKENMILL_CUDA=$(CUDA))

venv:
	@scripts/install-packages test
	scripts/make-venv $(VENV) tests/python/requirements.txt

# CUTLASS's headers.
cuda-venv:
	@scripts/install-packages cuda
	scripts/make-venv build/cuda-venv src/backend/cuda/requirements.txt
