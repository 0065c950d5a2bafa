# `make fuzz`: each tests/fuzz/fuzz_NAME.c becomes a libFuzzer program in build/fuzz.
FUZZ_CC ?= clang
FUZZERS := $(patsubst %.c,build/fuzz/%,$(wildcard tests/fuzz/fuzz_*.c))
SANITIZER_fuzz := $(SANITIZER_address) -gline-tables-only -fsanitize=fuzzer-no-link
FUZZ_LDFLAGS := -fsanitize=fuzzer -Wl,--wrap=die,--wrap=file_map,--wrap=file_unmap

# The parsers and what they call, and what the targets share.
FUZZED := $(wildcard base/*.c checkpoint/*.c data/*.c data/*/*.c model/*.c training/config*.c) \
          $(addprefix backend/,arena.c attention.c dtype.c) zero/optimizer.c \
          $(addprefix training/,batch_size.c loss_scaler.c model_config.c model_folder.c \
                                schedule.c weight_source.c) \
          $(filter-out tests/fuzz/fuzz_%,$(wildcard tests/fuzz/*.c))

.PHONY: fuzz
fuzz: ## feed each parser damaged files: briefly, or for FUZZ_SECONDS each
	@$(MAKE) -s SANITIZE=fuzz BUILD=build/fuzz CC='$(FUZZ_CC)' $(FUZZERS)
	@tests/fuzz/run.sh $(FUZZERS)

$(FUZZERS): %: %.c.o build/fuzz/libfuzzed.a
	$(call say,LINK,$@)$(CC) $(ALL_CFLAGS) $(FUZZ_LDFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

build/fuzz/libfuzzed.a: $(FUZZED:%=build/fuzz/%.o)
	@rm -f $@
	@$(AR) qcs $@ $^

# Tracing the comparisons in its edit distance would take most of the time.
build/fuzz/training/config_keys.c.o: ALL_CFLAGS += -fno-sanitize-coverage=trace-cmp
