/* The names of the files that a run writes in its output_dir. They are all that
 * overwrite_output_dir covers, besides Ballast's own checkpoints. */
#pragma once

#include "base/common.h"

/* A set of kinds is their sum. */
typedef enum {
    OUTPUT_LOG = 1 << 0,
    OUTPUT_SUMMARY = 1 << 1,   /* what every run ends with */
    OUTPUT_MODEL = 1 << 2,     /* what every model has */
    OUTPUT_TOKENIZER = 1 << 3, /* these two are written with a model that has them */
    OUTPUT_GENERATION = 1 << 4,
    OUTPUT_TRAINING = 1 << 5,   /* the results of do_train */
    OUTPUT_EVALUATION = 1 << 6, /* of do_eval */
    OUTPUT_PREDICTION = 1 << 7, /* of do_predict */
    OUTPUT_MODULES = 1 << 8,    /* what sentence-transformers has beside a model */
    OUTPUT_ADAPTER = 1 << 9,    /* what a LoRA run writes in the place of OUTPUT_MODEL */
    OUTPUT_MERGED = 1 << 10,    /* the whole model that merge_lora adds */

    OUTPUT_MODEL_FOLDER = OUTPUT_MODEL | OUTPUT_MODULES | OUTPUT_TOKENIZER | OUTPUT_GENERATION,
    OUTPUT_RESULTS = OUTPUT_SUMMARY | OUTPUT_TRAINING | OUTPUT_EVALUATION | OUTPUT_PREDICTION,
} OutputKind;

typedef struct {
    const char *name;
    OutputKind kind;
} OutputFile;

/* Ends with a row whose name is NULL. */
extern const OutputFile OUTPUT_FILES[];

bool is_output_file_name(const char *name);

/* These are not in the table, because run/output/description.h has a stricter rule for them. */
#define RUN_CONFIG_FILE "run_config.json"
#define MODEL_CARD_FILE "README.md"
#define DESCRIPTION_RECORD_FILE ".ballast-written.json"
