/* Which of a model's tensors train, at what share of the learning rate, and which linear layers get
 * a LoRA adapter. The builder asks about each tensor as it lays the model out.
 *
 * A tensor's depth is 0 in the embeddings, i + 1 in layer i, and one more than the last layer's in
 * the head. A decoder's layers are counted after the encoder's. */
#pragma once

#include "base/common.h"

#define ALL_LINEAR "all-linear"
#define LORA_A "lora_A" /* the modules of an adapter, below that of its linear layer */
#define LORA_B "lora_B"

/* The defaults are PEFT's. */
enum {
    LORA_DEFAULT_RANK = 8,
    LORA_DEFAULT_ALPHA = 8,
    LORA_MOST_RANK = 4096,
    LORA_MOST_ALPHA = 1000000
};

/* The lists are those of model/tuning/patterns.h. */
typedef struct {
    int64_t rank; /* 0 without LoRA */
    double alpha, dropout;
    bool is_rank_stabilized;     /* rsLoRA: alpha is divided by the rank's square root */
    const char *targets;         /* the ends of linear layers' names, or ALL_LINEAR */
    const char *modules_to_save; /* all that trains besides the adapters */
} LoraSettings;

/* Zeros train everything alike. It borrows its strings. */
typedef struct {
    const char *freeze;
    bool freezes_layers; /* then the embeddings are frozen, and the first `frozen_layers` layers */
    int64_t frozen_layers;
    double layerwise_lr_decay; /* 0 stands for 1 */
    LoraSettings lora;
} Tuning;

bool tuning_trains(const Tuning *tuning, int depth, const char *tensor_name);

/* A layer that is frozen by name or depth gets no adapter, and nor does one that trains whole. */
bool tuning_adapts(const Tuning *tuning, int depth, const char *module);

/* The share of the learning rate at `depth`, in a model of `layers` layers. It is never 0. */
float tuning_rate_scale(const Tuning *tuning, int depth, int layers);

bool lora_targets_all(const LoraSettings *lora);

/* What an adapter's output is multiplied by. */
double lora_scale(const LoraSettings *lora);

bool is_adapter_tensor(const char *name);
