/* Tiny models on the CPU back end, walked in the plainest way that model/model.h allows. Whatever a
 * unit may not read is filled with NaN first. */
#pragma once

#include "model/hf/weight_source.h"
#include "model/packing.h"

enum { FIXTURE_EXAMPLES = 3, FIXTURE_LONGEST = 11, FIXTURE_LONGEST_TARGET = 5 };

/* What a test runs on. `config` is the text of a config.json. */
typedef struct {
    const char *config;
    const HeadKind *head; /* NULL for an encoder-decoder */
} ModelCase;

/* Every family with every head that it has, and each kind of T5. */
extern const ModelCase MODEL_CASES[];
extern const int MODEL_CASE_COUNT;
extern const char FIXTURE_BERT[], FIXTURE_ROBERTA[], FIXTURE_MODERNBERT[], FIXTURE_T5[],
    FIXTURE_GATED_T5[];

/* The CPU back end's memory can be read by the host between calls. */
typedef struct {
    Device *device;
    ModelFolder *folder;
    Model *model;
    Arena arena;
    void **weights, **gradients; /* by span */
    Example examples[FIXTURE_EXAMPLES];
    int32_t ids[FIXTURE_EXAMPLES][FIXTURE_LONGEST];
    uint8_t types[FIXTURE_EXAMPLES][FIXTURE_LONGEST];
    int32_t targets[FIXTURE_EXAMPLES][FIXTURE_LONGEST_TARGET],
        masked[FIXTURE_EXAMPLES][FIXTURE_LONGEST_TARGET];
    float loss_weight;
} ModelFixture;

/* With random weights, biases and norms included, and ragged examples. Writes config.json. */
ModelFixture *model_fixture_new(ModelCase model_case, DType type);
/* The same weights, of which those are frozen whose names match one of the `patterns`. */
ModelFixture *model_fixture_new_frozen(ModelCase model_case, DType type, const char *patterns);
/* With any tuning, whose strings the fixture borrows. An adapter's B is random too. */
ModelFixture *model_fixture_new_tuned(ModelCase model_case, DType type, Tuning tuning);
void model_fixture_free(ModelFixture *fixture);

/* Whether the whole name matches one of the shell patterns, which spaces separate. */
bool name_matches(const char *patterns, const char *name);

typedef enum { FIXTURE_EVALUATE, FIXTURE_TRAIN, FIXTURE_RECOMPUTE } FixtureMode;

/* Returns the sum of the losses. Training leaves their gradient, times loss_weight. */
double model_fixture_run(ModelFixture *fixture, FixtureMode mode, const Example *examples,
                         int32_t count);

/* A RunUnitsFn whose context is the fixture. */
const void *model_fixture_run_units(void *context, Pass *pass, int first, int end);

/* The tensor with that name, and its span. */
const Tensor *model_fixture_tensor(const ModelFixture *fixture, const char *name, int *span);
