#include "run/output/files.h"

#include <string.h>

#include "model/hf/adapter/merge.h"

/* The files of a model in a folder. KIND gives a file's kind from the one that it has in
 * output_dir. */
/* clang-format off */
#define MODEL_FILES(folder, KIND)                                       \
    {folder "model.safetensors", KIND(OUTPUT_MODEL)},                   \
    {folder "config.json", KIND(OUTPUT_MODEL)},                         \
    {folder "task_config.json", KIND(OUTPUT_MODEL)},                    \
    {folder "tokenizer.json", KIND(OUTPUT_TOKENIZER)},                  \
    {folder "tokenizer_config.json", KIND(OUTPUT_TOKENIZER)},           \
    {folder "generation_config.json", KIND(OUTPUT_GENERATION)},         \
    {folder "modules.json", KIND(OUTPUT_MODULES)},                      \
    {folder "sentence_bert_config.json", KIND(OUTPUT_MODULES)},         \
    {folder "config_sentence_transformers.json", KIND(OUTPUT_MODULES)}, \
    {folder "1_Pooling/config.json", KIND(OUTPUT_MODULES)},             \
    {folder "2_Dense/config.json", KIND(OUTPUT_MODULES)},               \
    {folder "2_Dense/model.safetensors", KIND(OUTPUT_MODULES)},         \
    {folder "3_Dense/config.json", KIND(OUTPUT_MODULES)},               \
    {folder "3_Dense/model.safetensors", KIND(OUTPUT_MODULES)}
/* clang-format on */
#define AS_IT_IS(kind) (kind)
#define AS_MERGED(kind) OUTPUT_MERGED

/* A file that is missing here could replace an input, or outlive the model that it describes. */
const OutputFile OUTPUT_FILES[] = {
    MODEL_FILES("", AS_IT_IS),
    MODEL_FILES(MERGED_FOLDER "/", AS_MERGED),
    {ADAPTER_WEIGHTS_FILE, OUTPUT_ADAPTER},
    {ADAPTER_CONFIG_FILE, OUTPUT_ADAPTER},
    {ADAPTED_CONFIG_FILE, OUTPUT_ADAPTER},

    {"log.jsonl", OUTPUT_LOG},
    {"all_results.json", OUTPUT_SUMMARY},
    {"memory.json", OUTPUT_SUMMARY},

    {"train_results.json", OUTPUT_TRAINING},
    {"trainer_state.json", OUTPUT_TRAINING},
    {"loss.png", OUTPUT_TRAINING},
    {"breakdown.json", OUTPUT_TRAINING},

    {"eval_results.json", OUTPUT_EVALUATION},
    {"eval_predictions.json", OUTPUT_EVALUATION},
    {"eval_predictions.jsonl", OUTPUT_EVALUATION},
    {"eval_classification_report.json", OUTPUT_EVALUATION},
    {"eval_confusion_matrix.png", OUTPUT_EVALUATION},
    {"eval_nbest_predictions.json", OUTPUT_EVALUATION},
    {"eval_null_odds.json", OUTPUT_EVALUATION},

    {"predict_results.json", OUTPUT_PREDICTION},
    {"predict_results.txt", OUTPUT_PREDICTION},
    {"predict_predictions.json", OUTPUT_PREDICTION},
    {"predictions.jsonl", OUTPUT_PREDICTION},
    {"predictions.txt", OUTPUT_PREDICTION},
    {"predict_classification_report.json", OUTPUT_PREDICTION},
    {"predict_confusion_matrix.png", OUTPUT_PREDICTION},
    {"predict_nbest_predictions.json", OUTPUT_PREDICTION},
    {"predict_null_odds.json", OUTPUT_PREDICTION},
    {"generated_predictions.txt", OUTPUT_PREDICTION},
    {0},
};

bool is_output_file_name(const char *name) {
    const OutputFile *file = OUTPUT_FILES;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    return file->name;
}
