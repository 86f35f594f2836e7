# A thin front for the CMake project. Everything that it installs goes into .deps/.
#
#   BACKEND=cpu|cuda|vulkan|metal  llama.cpp's GPU backend; by default the one for this machine
#   LLAMACPP=DIR                   a llama.cpp checkout to build in place of the pinned one

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PREFIX ?= /usr/local
FAULTS ?= 1000
SEED ?= 1
BACKEND ?= $(shell sh cmake/detect_backend.sh)
BACKEND := $(BACKEND)

DEPS := $(CURDIR)/.deps
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
TOOLCHAIN := $(if $(filter cuda vulkan,$(BACKEND)),.deps/$(BACKEND).done)
UPSTREAM := $(if $(LLAMACPP),$(abspath $(LLAMACPP)),$(DEPS)/llama.cpp)
BUILT := llama.cpp-$(if $(LLAMACPP),own-)

export PATH := $(DEPS)/env/bin:$(DEPS)/dev/bin:$(PATH)
export CC := $(DEPS)/env/bin/cc
export CXX := $(DEPS)/env/bin/c++
# Each step uses every core by itself.
.NOTPARALLEL:
.PHONY: build run test soak lint format bench install package clean always

# $(call preset,NAME,BACKEND[,TARGET])
preset = cmake --preset $(1) --log-level=WARNING -DBERTH_LLAMACPP_SOURCE="$(UPSTREAM)" \
	-DBERTH_LLAMACPP_BUILD="$(DEPS)/$(BUILT)$(2)" >/dev/null && \
	cmake --build build/$(1) --target all $(3)
llamacpp = cmake -DSOURCE="$(UPSTREAM)" -DPREFIX="$(DEPS)/$(BUILT)$(1)" -DBACKEND=$(1) \
	-DTOOLCHAIN="$(DEPS)/$(1)" $(2) -P cmake/build_llamacpp.cmake

build: .deps/$(BUILT)$(BACKEND).done
	@$(call preset,release,$(BACKEND))

run: build
	build/release/bin/berth pull $(MODEL)
	build/release/bin/berth serve

test: .deps/$(BUILT)static.done .deps/dev.done .deps/home.done
	@$(call preset,release,$(BACKEND),tests)
	@$(call preset,asan,$(BACKEND),tests)
	@$(call preset,tsan,$(BACKEND),tests)
	@$(call preset,static,static)
	ctest --test-dir build/asan --output-on-failure
	ctest --test-dir build/tsan --output-on-failure
	pytest -q
	TEST_PRESET=asan pytest -q -m sanitized

soak: .deps/dev.done build
	@$(call preset,release,$(BACKEND),tests)
	SOAK_FAULTS=$(FAULTS) SOAK_SEED=$(SEED) pytest -q -s tests/soak

lint: .deps/dev.done build
	sh cmake/lint.sh

format: .deps/dev.done
	git ls-files -z '*.c' '*.cpp' '*.h' | xargs -0 clang-format -i
	ruff format
	buf format -w idl

bench: .deps/dev.done .deps/bench.done .deps/home.done
	@$(call llamacpp,$(BACKEND),-DPEERS=ON)
	@$(call preset,release,$(BACKEND),benchmarks)
	python -m bench --peers "$(DEPS)/$(BUILT)$(BACKEND)/bin" $(ARGS)

install: build
	cmake -DBUILD=build/release -DPREFIX="$(abspath $(DESTDIR)$(PREFIX))" -P cmake/install.cmake

package: NAME = berth-$(word 2,$(shell build/release/bin/berth --version))-$(shell uname -m)-$(BACKEND)
package: build
	rm -rf dist/$(NAME)
	$(MAKE) install PREFIX=dist/$(NAME)
	tar -C dist -czf dist/$(NAME).tar.gz $(NAME)
	rm -rf dist/$(NAME)

clean:
	rm -rf build dist

define create_environment
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda first: \
	https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; exit 1; }
	rm -rf $(basename $@)
	"$(CONDA)" env create --quiet --yes --prefix "$(CURDIR)/$(basename $@)" --file $<
	@touch $@
endef

.deps/env.done: environment.yml
	$(create_environment)

.deps/dev.done .deps/bench.done .deps/cuda.done .deps/vulkan.done: .deps/%.done: cmake/environments/%.yml
	$(create_environment)

.deps/llama.cpp.done: cmake/fetch_llamacpp.cmake | .deps/env.done
	cmake -DSOURCE="$(DEPS)/llama.cpp" -P $<
	@touch $@

.deps/$(BUILT)$(BACKEND).done .deps/$(BUILT)static.done: .deps/$(BUILT)%.done: \
		cmake/build_llamacpp.cmake .deps/env.done $(TOOLCHAIN) \
		$(if $(LLAMACPP),always,.deps/llama.cpp.done)
	$(call llamacpp,$*)
	@touch $@

# The tests' and the benchmarks' own model store.
.deps/home.done: | build
	BERTH_HOME="$(DEPS)/home" build/release/bin/berth pull --force HuggingFaceTB/SmolLM2-135M-Instruct
	@touch $@
