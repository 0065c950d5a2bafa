/* The names and words here are part of the checkpoint format. */
#include "training/run_facts.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"

typedef struct {
    const char *name;
    char text[160];
    bool binding;
} Fact;

typedef struct {
    Fact items[64];
    int count;
    bool binding; /* of those that are added next */
} Facts;

PRINTF_LIKE(3) static void add(Facts *facts, const char *name, const char *format, ...) {
    ASSERT(facts->count < COUNT_OF(facts->items));
    Fact *fact = &facts->items[facts->count++];
    *fact = (Fact){.name = name, .binding = facts->binding};
    va_list args;
    va_start(args, format);
    (void)vsnprintf(fact->text, sizeof fact->text, format, args);
    va_end(args);
}

static void add_whole(Facts *facts, const char *name, int64_t value) {
    add(facts, name, "%" PRId64, value);
}

static void add_real(Facts *facts, const char *name, double value) {
    add(facts, name, "%.12g", value);
}

static void add_switch(Facts *facts, const char *name, bool value) {
    add(facts, name, "%s", value ? "true" : "false");
}

static void add_model(Facts *facts, const Model *model) {
    static const char *const ACTIVATIONS[] = {[ACTIVATION_GELU] = "gelu",
                                              [ACTIVATION_GELU_TANH] = "gelu_new",
                                              [ACTIVATION_RELU] = "relu",
                                              [ACTIVATION_SILU] = "silu",
                                              [ACTIVATION_TANH] = "tanh"};
    const Architecture *a = &model->architecture;
    ASSERT((int)a->activation < COUNT_OF(ACTIVATIONS));
    add(facts, "task", "%s", task_key(model->task));
    add(facts, "model_type", "%s", family_name(a->family));
    add_whole(facts, "parameters", model_parameters(model));
    add_whole(facts, "vocabulary", a->vocabulary);
    add_whole(facts, "width", a->width);
    add_whole(facts, "feed-forward width", a->inner_width);
    add_whole(facts, "layers", model->layer_count);
    add_whole(facts, "heads", a->heads);
    add(facts, "activation", "%s%s", a->gated ? "gated-" : "", ACTIVATIONS[a->activation]);
    add(facts, "norm epsilon", "%g", (double)a->epsilon);
    if (is_encoder_decoder(a)) {
        add_whole(facts, "relative distance", a->max_distance);
        add_whole(facts, "decoder start", a->decoder_start_id);
        add_switch(facts, "scaled output", a->scaled_output);
    } else {
        add_whole(facts, "first position", a->first_position);
    }
}

static void add_data(Facts *facts, const Sampler *sampler) {
    const DatasetInfo *info = dataset_info(sampler->dataset);
    add_whole(facts, "training examples", info->count);
    add_whole(facts, "training tokens", info->tokens);
    add(facts, "training data fingerprint", "%016" PRIx64, info->fingerprint);
    add_whole(facts, "train_batch_size", sampler->batch);
    add_switch(facts, "shuffle", sampler->shuffle);
    add_switch(facts, "dataloader_drop_last", sampler->drop_last);
    add_whole(facts, "seed", (int64_t)sampler->dropout_seed);
    add_whole(facts, "data_seed", (int64_t)sampler->order_seed);
}

static void add_settings(Facts *facts, const Trainer *trainer) {
    const Config *config = &trainer->job->config;
    const DropoutRates *dropout = &trainer->job->model->architecture.dropout;
    const SaveSettings *saves = &config->saves;
    add(facts, "model_name_or_path", "%s",
        config->model_name_or_path ? config->model_name_or_path : "none");
    add_whole(facts, "total steps", trainer->total_steps);
    add(facts, "precision", "%s", dtype_name(config->precision));
    add_real(facts, "fixed loss scale", config->scaler.fixed_scale);
    add_real(facts, "learning_rate", config->schedule.rate);
    add(facts, "the rate in each quarter of the run", "%.6g, %.6g, %.6g, %.6g",
        schedule_rate(&config->schedule, trainer->total_steps, 0),
        schedule_rate(&config->schedule, trainer->total_steps, trainer->total_steps / 4),
        schedule_rate(&config->schedule, trainer->total_steps, trainer->total_steps / 2),
        schedule_rate(&config->schedule, trainer->total_steps, trainer->total_steps * 3 / 4));
    add_real(facts, "weight_decay", config->optimizer.decay);
    add_real(facts, "adam_beta1", config->optimizer.betas[0]);
    add_real(facts, "adam_beta2", config->optimizer.betas[1]);
    add_real(facts, "adam_epsilon", config->optimizer.eps);
    add_real(facts, "max_grad_norm", config->clip);
    add(facts, "dropout", "%g, %g in attention", (double)dropout->hidden,
        (double)dropout->attention);
    add_real(facts, "label_smoothing_factor", config->label_smoothing);
    add_switch(facts, "delayed_update", config->memory.delayed_update);
    if (saves->metric)
        add(facts, "best model", "%s %.60s on data %016" PRIx64,
            saves->greater_is_better ? "greatest" : "least", saves->metric,
            dataset_info(trainer->job->datasets[SPLIT_VALIDATION])->fingerprint);
}

static Facts facts_of(const Trainer *trainer) {
    static const char *const RULES[] = {
        [RULE_ADAM] = "Adam",           [RULE_ADAMW] = "AdamW", [RULE_LAMB] = "Lamb",
        [RULE_ADAFACTOR] = "Adafactor", [RULE_LION] = "Lion",   [RULE_ADAGRAD] = "Adagrad"};
    const RuleKind rule = trainer->job->config.optimizer.kind;
    ASSERT((int)rule < COUNT_OF(RULES));
    Facts facts = {.binding = true};
    add_model(&facts, trainer->job->model);
    add_data(&facts, &trainer->sampler);
    add(&facts, "optimizer", "%s", RULES[rule]);
    facts.binding = false;
    add_settings(&facts, trainer);
    return facts;
}

void facts_put(JsonWriter *out, const char *key, const Trainer *trainer) {
    const Facts facts = facts_of(trainer);
    json_begin_object(out, key);
    for (const Fact *fact = facts.items; fact < facts.items + facts.count; fact++)
        json_put_string(out, fact->name, fact->text);
    json_end(out);
}

/* NULL when there are none; else the caller frees it. A fact that was not saved cannot differ. */
static char *list_differences(const Json *saved, const Facts *facts, bool binding) {
    char *list = NULL;
    for (const Fact *fact = facts->items; fact < facts->items + facts->count; fact++) {
        const char *was = json_text(json_get(saved, fact->name));
        if (fact->binding != binding || !was || strcmp(was, fact->text) == 0)
            continue;
        char *longer = xformat("%s%s%s was %.160s and is now %s", list ? list : "",
                               list ? "; " : "", fact->name, was, fact->text);
        free(list);
        list = longer;
    }
    return list;
}

bool facts_compare(const Json *saved, const Trainer *trainer, bool notes, Error *error) {
    const Facts facts = facts_of(trainer);
    char *refused = list_differences(saved, &facts, true);
    char *allowed = list_differences(saved, &facts, false);
    const bool ok = !refused || reject(error,
                                       "it is of another run: %s. Put that back, or give the "
                                       "checkpoint as model_name_or_path to start from its weights",
                                       refused);
    if (ok && allowed && notes)
        log_note("changed since the checkpoint: %s", allowed);
    free(allowed);
    free(refused);
    return ok;
}

bool facts_agree(const Json *saved, const Trainer *trainer, const char *name) {
    const Facts facts = facts_of(trainer);
    const char *was = json_text(json_get(saved, name));
    for (const Fact *fact = facts.items; was && fact < facts.items + facts.count; fact++)
        if (strcmp(fact->name, name) == 0)
            return strcmp(was, fact->text) == 0;
    return false;
}
