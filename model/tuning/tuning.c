#include "model/tuning/tuning.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "model/tuning/patterns.h"

static bool is_frozen_by_request(const Tuning *tuning, int depth, const char *tensor_name) {
    return (tuning->freezes_layers && depth <= tuning->frozen_layers) ||
           patterns_found_in(tuning->freeze, tensor_name);
}

bool tuning_trains(const Tuning *tuning, int depth, const char *tensor_name) {
    const LoraSettings *lora = &tuning->lora;
    return !is_frozen_by_request(tuning, depth, tensor_name) &&
           (!lora->rank || patterns_found_in(lora->modules_to_save, module_of(tensor_name).text));
}

bool tuning_adapts(const Tuning *tuning, int depth, const char *module) {
    const LoraSettings *lora = &tuning->lora;
    NamePattern weight;
    (void)snprintf(weight.text, sizeof weight.text, "%s.weight", module);
    return lora->rank && (lora_targets_all(lora) || patterns_end(lora->targets, module)) &&
           !patterns_found_in(lora->modules_to_save, module) &&
           !is_frozen_by_request(tuning, depth, weight.text);
}

float tuning_rate_scale(const Tuning *tuning, int depth, int layers) {
    const double decay = tuning->layerwise_lr_decay > 0 ? tuning->layerwise_lr_decay : 1;
    double scale = 1; /* pow may round differently from one C library to another */
    for (int above = depth; above <= layers; above++)
        scale *= decay;
    return (float)fmax(scale, FLT_MIN);
}

bool lora_targets_all(const LoraSettings *lora) {
    return lora->targets && strcasecmp(lora->targets, ALL_LINEAR) == 0;
}

double lora_scale(const LoraSettings *lora) {
    return lora->alpha / (lora->is_rank_stabilized ? sqrt((double)lora->rank) : (double)lora->rank);
}

bool is_adapter_tensor(const char *name) {
    return patterns_end(LORA_A "," LORA_B, module_of(name).text);
}
