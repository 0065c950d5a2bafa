# `make help` lists the targets and the variables.
PREFIX ?= /usr/local
BUILD ?= build/$(or $(SANITIZE),release)
TOOLKIT := scripts/cuda-toolkit.sh
ifndef NVCC
NVCC := $(if $(filter 0,$(CUDA)),,$(shell $(TOOLKIT) find $(CUDA_ARCHS)))
endif
CUDA ?= $(if $(SANITIZE),0,$(if $(NVCC),1,0))
CUDA_ARCHS ?= $(or $(shell $(TOOLKIT) gpus),80 90)
GPU_PROFILE ?= $(BALLAST_GPU_PROFILE)
.DEFAULT_GOAL := all
MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc)) --no-print-directory

CFLAGS ?= -O3 -g
WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
            -Wno-unused-parameter $(if $(WERROR),-Werror)
# No contraction: a fused multiply-add would make results depend on the processor.
LANGUAGE := -std=c11 -D_GNU_SOURCE -I. -pthread -ffp-contract=off -fno-math-errno
ALL_CFLAGS = $(LANGUAGE) $(WARNINGS) $(CFLAGS) $(SANITIZER_$(SANITIZE))
SANITIZER_address := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZER_thread := -O1 -fsanitize=thread
OPENBLAS ?= -lopenblas
# Snappy is written in C++, whose run-time library is on every system that has apt.
LDLIBS += -l:libutf8proc.a -l:libsnappy.a -l:libzstd.a -l:liblz4.a -l:libyaml.a \
          -Wl,--as-needed -l:libstdc++.so.6 $(OPENBLAS) -lz -ldl -lm

COMMA := ,
# The files that match a pattern, in some folders or up to two levels below them.
files = $(sort $(wildcard $(foreach folder,$(1),$(folder)/$(2) $(folder)/*/$(2) $(folder)/*/*/$(2))))
# A header's name if the compiler finds it, and otherwise nothing.
found = $(shell $(CC) $(MPI_CFLAGS) $(CUDA_HOME:%=-I%/include) -include $(1) -E - </dev/null \
                >/dev/null 2>&1 && echo $(1))

FOLDERS := base backend checkpoint commands config data hub model offload reports run tasks \
           training zero
SOURCES := $(filter-out backend/cuda/%,$(call files,$(FOLDERS),*.c))

ifeq ($(CUDA),1)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
ARCHS := $(shell printf '%s\n' $(CUDA_ARCHS) | sort -nu)
SOURCES += $(filter-out %/absent.c,$(call files,backend/cuda,*.c) $(call files,backend/cuda,*.cu))
CUDNN ?= $(if $(call found,cudnn_graph.h),1)
NVCCFLAGS ?= -O3 -lineinfo
PTX_ARCH ?= $(lastword $(ARCHS))
# Hopper's own instructions need sm_90a. The newest GPU's plain PTX goes in too, for the driver to
# compile on a later one.
ALL_NVCCFLAGS = -std=c++17 -I. $(NVCCFLAGS) $(if $(WERROR),-Werror all-warnings) \
                -Xcompiler -Wall,-fno-exceptions,-fno-threadsafe-statics -Xfatbin -compress-all \
                $(foreach a,$(ARCHS:90=90a),-gencode arch=compute_$a,code=sm_$a) \
                $(foreach a,$(PTX_ARCH),-gencode arch=compute_$a,code=compute_$a)
# Ada runs Ampere's code, but only code of its own converts to FP8 in one instruction.
$(BUILD)/backend/cuda/fp8/quantize.cu.o: ALL_NVCCFLAGS += \
    $(if $(filter 89,$(ARCHS)),,$(if $(filter 80 86,$(ARCHS)),-gencode arch=compute_89$(COMMA)code=sm_89))
LDLIBS += -L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib -lcudart_static -lrt
$(patsubst %,$(BUILD)/%.o,$(filter backend/cuda/%.c zero/comm/nccl.c,$(SOURCES))): $(BUILD)/gpus.stamp
$(BUILD)/backend/cuda/%.c.o: ALL_CFLAGS += -isystem $(CUDA_HOME)/include
$(BUILD)/zero/comm/nccl.c.o: ALL_CFLAGS += -isystem $(CUDA_HOME)/include -DWITH_CUDA
else
SOURCES += backend/cuda/absent.c
endif

ifneq ($(CUDA)$(CUDNN),11)
SOURCES := $(filter-out backend/cuda/cudnn/%,$(SOURCES)) backend/cuda/cudnn/absent.c
endif

# MPI and NCCL are used if their headers are found, and loaded only by a run that needs them.
MPI_CFLAGS ?= $(shell pkg-config --cflags-only-I mpi-c 2>/dev/null)
$(BUILD)/zero/comm/mpi.c.o: ALL_CFLAGS += $(MPI_CFLAGS:-I%=-isystem %)
$(patsubst %,$(BUILD)/%.c.o,zero/comm/mpi zero/comm/nccl hub/curl): $(BUILD)/headers.stamp

objects = $(patsubst %,$(BUILD)/%.o,$(1))
programs = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1)))
LIBRARY := $(BUILD)/libballast.a
SUPPORT := $(BUILD)/libsupport.a
TESTS := $(call programs,$(call files,tests/unit tests/runs,test_*.c))
TEST_PROGRAMS = $(foreach test,$(TESTS),$(firstword $(subst :, ,$(test))))
GPU_TESTS := $(call programs,tests/gpu/test_*.c)
BENCHMARKS := $(call programs,tests/bench/*.c)
REFERENCE_TOOLS := $(call programs,tests/reference/*.c tests/reference/*/*.c)

# Prints a short line in place of the command, unless V=1.
say = $(if $(V),,@$(if $(findstring s,$(firstword $(MAKEFLAGS))),,echo '  $(1) $(2)';))
# Rewrites a file only when its text would change, so that what depends on it is rebuilt then.
stamp = @mkdir -p $(@D); echo '$(1)' | cmp -s - $@ || echo '$(1)' >$@

.PHONY: all help demo programs objects test test-gpu test-gpu-profiles test-gpu-builds \
        test-addresses test-threads test-reference test-compatible test-wheel \
        lint install uninstall dist wheel clean train FORCE
.SECONDARY:
.DELETE_ON_ERROR:

all: train ## build ./train

help: ## this list
	@sed -n 's/^\([a-z-]*\):.* ## /  make \1\t/p' Makefile tests/fuzz/rules.mk | expand -t 24
	@echo '  CUDA=0                build for the CPU alone'
	@echo '  CUDNN=0               build without cuDNN, even where its headers are'
	@echo '  CUDA_ARCHS="80 90"    the GPUs to build for (those in this machine, else these)'
	@echo '  GPU_PROFILE=T4        for test-gpu: take the code paths of that older GPU'
	@echo '  SANITIZE=address      or thread: a separate build for the CPU, with sanitizers'
	@echo '  WERROR=1  V=1         warnings as errors; whole commands'

train: $(BUILD)/train
	@cmp -s $< $@ || cp -f $< $@

demo: train ## fine-tune a small BERT, and show F1 before and after
	./train configs/demo.json

test: $(BUILD)/train $(TEST_PROGRAMS) ## the tests that need no GPU, Python or network
	@tests/run.sh $(TESTS)

test-gpu: $(BUILD)/train $(GPU_TESTS) ## each CUDA op against the CPU's, and whole runs
	@BALLAST_GPU_PROFILE='$(GPU_PROFILE)' tests/run.sh $(GPU_TESTS)

test-gpu-profiles: ## test-gpu with the code paths of a T4, an A100, an RTX 3060 and an RTX 4090
	@for profile in T4 A100 RTX3060 RTX4090; do \
	    echo "== as the $$profile"; $(MAKE) test-gpu GPU_PROFILE=$$profile || exit; done

# The kernels' source differs only between these three, and leaving out the optimizer, as nvcc can
# from 12.9 on, halves the time again.
ALL_GPUS := $(foreach a,75 80 120,-gencode arch=compute_$a,code=sm_$a) --Ofast-compile=max
test-gpu-builds: ## that the kernels compile for Turing, Ampere and Blackwell
	@if $(or $(NVCC),false) --help | grep -q -e --Ofast-compile; then \
	    $(MAKE) $(patsubst %,$(BUILD)/%.fatbin,$(call files,backend/cuda,*.cu)); \
	else echo 'skipped: this needs nvcc 12.9 or later'; echo '0 passed, 0 failed, 1 skipped'; fi

# Four files repeat the same code over hundreds of settings or faults, which takes minutes under a
# sanitizer. A sample of each is enough here, and `make test SANITIZE=address` runs the rest.
REPEATING := runs/test_same_bits runs/test_key_effects runs/test_ranks runs/test_save_faults
ADDRESSED := runs/test_same_bits:layer_major runs/test_key_effects:in_evaluation \
             runs/test_ranks:any_stage:layer_major:adafactor:evaluation:generation \
             runs/test_save_faults:an_error_at_each:is_replaced \
             $(filter-out $(REPEATING),$(TESTS:$(BUILD)/tests/%=%))
test-addresses: ## nearly all of `make test`, under AddressSanitizer and UBSan
	@$(MAKE) test SANITIZE=address TESTS='$(addprefix build/address/tests/,$(ADDRESSED))'

# ThreadSanitizer makes a run ten times slower, so one model tries every placement. The other
# tests reach T5, bf16 and fp32.
THREADED := $(addprefix runs/test_same_bits:,among_threads bert_in_fp16 each_optimizer delayed) \
            unit/test_base unit/backend/test_cpu_device
test-threads: ## the pipelines of threads, under ThreadSanitizer
	@$(MAKE) test SANITIZE=thread TESTS='$(addprefix build/thread/tests/,$(THREADED))'

test-reference: $(BUILD)/train $(REFERENCE_TOOLS) ## compare with Hugging Face and DeepSpeed
	@BALLAST_BUILD=$(BUILD) tests/reference/run.sh

test-compatible: $(BUILD)/train ## compare with the last release, and open what it stored
	@scripts/compare-commit.py --strength compatible --new $<

test-wheel: $(BUILD)/ballast ## pack this build as a wheel, install it and use it
	@tests/wheel.sh $<

programs: $(BUILD)/train $(TEST_PROGRAMS) $(GPU_TESTS) $(BENCHMARKS) $(REFERENCE_TOOLS) ## build tests too

objects: $(call objects,$(filter-out tests/fuzz/%,$(call files,tests,*.c))) ## compile the tests without linking

lint: ## clang-format, clang-tidy, the includes, shellcheck, ruff and mypy
	@scripts/lint.sh $(LANGUAGE) $(MPI_CFLAGS:-I%=-idirafter %) \
	    $(if $(CUDA_HOME),-isystem $(CUDA_HOME)/include -DWITH_CUDA)

SHARE = $(abspath $(PREFIX))/share/ballast
install: $(BUILD)/train ## as `ballast`, under PREFIX
	install -D $< $(DESTDIR)$(PREFIX)/bin/ballast
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/man/man1 docs/ballast.1
	install -D -m 644 -t $(DESTDIR)$(SHARE)/configs configs/*
	install -D -m 644 -t $(DESTDIR)$(SHARE)/demo demo/*
	sed -i 's|"demo/|"$(SHARE)/demo/|' $(DESTDIR)$(SHARE)/configs/demo.json

uninstall: ## undo that
	rm -f $(DESTDIR)$(PREFIX)/bin/ballast $(DESTDIR)$(PREFIX)/share/man/man1/ballast.1
	rm -rf $(DESTDIR)$(SHARE)

VERSION = $(shell sed -n 's/^.define VERSION "\(.*\)"/\1/p' train.c)
dist: ## a source archive of the last commit, in build/
	@mkdir -p build
	git archive --prefix ballast-$(VERSION)/ -o build/ballast-$(VERSION).tar.gz HEAD

# Code for sm_80 also runs on sm_86 and sm_89, so five architectures cover every supported GPU.
wheel: ## a wheel for pip with the program for all supported GPUs, in build/
	@$(MAKE) BUILD=build/wheel CUDA=1 CUDA_ARCHS='75 80 90 100 120' CFLAGS=-O3 NVCCFLAGS=-O3 \
	    build/wheel/ballast
	@scripts/wheel.sh build/wheel/ballast build

clean: ## remove all that was built
	rm -rf build train

# `ballast` is `train` as a wheel holds it: stripped, and for machines that lack OpenBLAS.
$(BUILD)/ballast: OPENBLAS = -l:libopenblas.a
$(BUILD)/ballast: LDFLAGS += -s
$(BUILD)/train $(BUILD)/ballast: $(call objects,train.c) $(LIBRARY)
	$(call say,LINK,$@)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/tests/%: $(BUILD)/tests/%.c.o $(SUPPORT) $(LIBRARY)
	$(call say,LINK,$@)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(LIBRARY): $(call objects,$(SOURCES)) $(BUILD)/sources.stamp
$(SUPPORT): $(call objects,$(call files,tests/support,*.c))
$(LIBRARY) $(SUPPORT):
	@rm -f $@
	@$(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/%.c.o: %.c | $(BUILD)/ready
	@mkdir -p $(@D)
	$(call say,CC,$<)$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/%.cu.o: %.cu $(BUILD)/gpus.stamp
	@mkdir -p $(@D)
	$(call say,NVCC,$<)$(NVCC) $(ALL_NVCCFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/%.cu.fatbin: %.cu
	@mkdir -p $(@D)
	$(call say,NVCC,$<)$(NVCC) -std=c++17 -I. -Werror all-warnings $(ALL_GPUS) -MMD -MP -MF $@.d \
	    -fatbin -o $@ $<

# These tests only start runs and read their files, which takes less time than optimizing them.
$(BUILD)/tests/runs/%.c.o: ALL_CFLAGS += -O0

# stb_ds hashes by shifting into the sign bit, and keeps strings past the end of a short array.
$(BUILD)/base/containers.c.o: ALL_CFLAGS += -fno-sanitize=shift,bounds

$(BUILD)/sources.stamp: FORCE
	$(call stamp,$(SOURCES))

# The optional headers that are there, so that a library that is installed later comes into use.
$(BUILD)/headers.stamp: FORCE | $(BUILD)/ready
	$(call stamp,$(foreach header,mpi.h nccl.h curl/curl.h,$(call found,$(header))))

# Every CUDA file waits for this, so a toolkit that does not suit is named before nvcc fails.
$(BUILD)/gpus.stamp: FORCE
	@$(TOOLKIT) check '$(NVCC)' $(ARCHS)
	$(call stamp,$(CUDA_HOME) $(ARCHS:90=90a)$(if $(PTX_ARCH),, without PTX))

# The first build of a tree installs any library that is missing, as does the first after the list
# of them has changed.
$(BUILD)/ready: scripts/setup.sh
	@printf '#include <%s.h>\n' cblas curl/curl lz4 snappy-c stb/stb_ds utf8proc yaml zlib zstd | \
	    $(CC) -E - >/dev/null 2>&1 || scripts/setup.sh --no-build
	@mkdir -p $(@D) && touch $@

# That may install the CUDA toolkit too. Make starts again once it has made a file that it includes,
# and so finds the toolkit in time for this same build.
ifneq ($(filter all train demo test test-gpu install,$(or $(MAKECMDGOALS),all)),)
include $(BUILD)/ready
endif

include tests/fuzz/rules.mk
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
