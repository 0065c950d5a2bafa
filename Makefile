BUILD ?= build/$(or $(SANITIZE),release)
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(SANITIZE),0,$(if $(NVCC),1,0))
CUDA_ARCHS ?= 90

CFLAGS ?= -O3 -g
WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
            -Wno-unused-parameter $(if $(WERROR),-Werror)
# No contraction: a fused multiply-add would make results depend on the processor.
ALL_CFLAGS = -std=c11 -D_GNU_SOURCE -I. -pthread -ffp-contract=off -fno-math-errno \
             $(WARNINGS) $(CFLAGS) $(SANITIZER_$(SANITIZE))
SANITIZER_address := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZER_thread := -O1 -fsanitize=thread
LDLIBS += -l:libutf8proc.a -Wl,--as-needed -lopenblas -lz -ldl -lm

FOLDERS := base backend backend/cpu backend/host checkpoint data data/* model offload training zero
SOURCES := $(wildcard $(FOLDERS:=/*.c))

ifeq ($(CUDA),1)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
SOURCES += $(filter-out %/absent.c,$(wildcard backend/cuda/*.c backend/cuda/*.cu))
NVCCFLAGS ?= -O3 -lineinfo
ALL_NVCCFLAGS = -std=c++17 -I. $(NVCCFLAGS) $(if $(WERROR),-Werror all-warnings) \
                -Xcompiler -Wall,-fno-exceptions,-fno-threadsafe-statics \
                $(foreach a,$(CUDA_ARCHS),-gencode arch=compute_$a,code=sm_$a)
LDLIBS += -L$(CUDA_HOME)/lib64 -lcudart_static -lrt
$(BUILD)/backend/cuda/%.c.o: ALL_CFLAGS += -isystem $(CUDA_HOME)/include
else
SOURCES += backend/cuda/absent.c
endif

objects = $(patsubst %,$(BUILD)/%.o,$(1))
programs = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1)))
LIBRARY := $(BUILD)/libballast.a
SUPPORT := $(BUILD)/libsupport.a
TESTS := $(call programs,tests/unit/test_*.c tests/runs/test_*.c)
GPU_TESTS := $(call programs,tests/gpu/test_*.c)

.PHONY: all test test-gpu clean
.SECONDARY:
all: train

train: $(BUILD)/train
	cp -f $< $@

$(BUILD)/train: $(call objects,train.c) $(LIBRARY)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/tests/%: $(BUILD)/tests/%.c.o $(SUPPORT) $(LIBRARY)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(LIBRARY): $(call objects,$(SOURCES))
$(SUPPORT): $(call objects,$(wildcard tests/support/*.c))
$(LIBRARY) $(SUPPORT):
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/%.cu.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) $(ALL_NVCCFLAGS) -MMD -MP -c -o $@ $<

# stb_ds hashes by shifting into the sign bit.
$(BUILD)/base/containers.c.o: ALL_CFLAGS += -fno-sanitize=shift

test: $(BUILD)/train $(TESTS)
	@tests/run.sh $(TESTS)

test-gpu: $(BUILD)/train $(GPU_TESTS)
	@tests/run.sh $(GPU_TESTS)

clean:
	rm -rf build train

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
