#include "run/output/files.h"

#include <string.h>

/* A file that is missing here could replace an input, or outlive the model that it describes. */
const OutputFile OUTPUT_FILES[] = {
    {"model.safetensors", OUTPUT_MODEL},
    {"config.json", OUTPUT_MODEL},
    {"task_config.json", OUTPUT_MODEL},
    {"tokenizer.json", OUTPUT_TOKENIZER},
    {"tokenizer_config.json", OUTPUT_TOKENIZER},
    {"generation_config.json", OUTPUT_GENERATION},
    {"modules.json", OUTPUT_MODULES},
    {"sentence_bert_config.json", OUTPUT_MODULES},
    {"config_sentence_transformers.json", OUTPUT_MODULES},
    {"1_Pooling/config.json", OUTPUT_MODULES},
    {"2_Dense/config.json", OUTPUT_MODULES},
    {"2_Dense/model.safetensors", OUTPUT_MODULES},
    {"3_Dense/config.json", OUTPUT_MODULES},
    {"3_Dense/model.safetensors", OUTPUT_MODULES},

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
