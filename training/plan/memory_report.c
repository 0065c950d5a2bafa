#include "training/plan/memory_report.h"

#include <math.h>

#include "base/json_writer.h"
#include "base/log.h"

static const char *const PLACES[PLACE_COUNT] = {"device", "host", "disk"};

static const struct {
    const char *key, *title;
} CATEGORIES[MEMORY_CATEGORY_COUNT] = {
    [MEMORY_WEIGHTS] = {"weights", "weights"},
    [MEMORY_GRADIENTS] = {"gradients", "gradients"},
    [MEMORY_MASTER] = {"master_weights", "master weights"},
    [MEMORY_MOMENTS] = {"moments", "moments"},
    [MEMORY_SAVED] = {"saved_activations", "saved activations"},
    [MEMORY_WORKING] = {"working_memory", "working memory"},
    [MEMORY_BUFFERS] = {"buffers", "buffers"},
};

typedef enum {
    KEY_RECOMPUTE,
    KEY_CHECKPOINTS,
    KEY_OPTIMIZER,
    KEY_WEIGHTS,
    KEY_STAGE,
    KEY_COUNT
} Key;

static const char *const KEYS[KEY_COUNT] = {"activation_checkpointing", "cpu_checkpointing",
                                            "offload_optimizer", "offload_param",
                                            "zero_optimization.stage"};

static bool key_is_on(const Plan *plan, Key key) {
    const bool on[KEY_COUNT] = {plan->memory.recompute, plan->memory.host_checkpoints,
                                plan->memory.optimizer_place != PLACE_DEVICE,
                                plan->memory.weight_place != PLACE_DEVICE, plan->stage > 0};
    return on[key];
}

static Footprint measure_switched(const Planner *planner, Key key, bool on) {
    Plan plan = planner->chosen;
    MemorySettings *memory = &plan.memory;
    Partition *partition = NULL;
    if (key == KEY_RECOMPUTE || (key == KEY_CHECKPOINTS && !memory->recompute)) {
        memory->recompute = on;
        memory->recompute_layers = ALL_LAYERS;
    }
    if (key == KEY_CHECKPOINTS)
        memory->host_checkpoints = on;
    if (key == KEY_OPTIMIZER)
        memory->optimizer_place = on ? PLACE_HOST : PLACE_DEVICE;
    if (key == KEY_WEIGHTS)
        memory->weight_place = on ? PLACE_HOST : PLACE_DEVICE;
    if (key == KEY_STAGE) {
        plan.stage = on ? 2 : 0;
        plan.partition = partition = partition_new(plan.model->spans, plan.model->span_count,
                                                   on ? plan.ranks->count : 1, plan.rule);
    }
    planner_drop_useless(planner, &plan);
    const Footprint footprint = planner_measure(planner, &plan);
    partition_free(partition);
    return footprint;
}

/* What a key does to each place, or would do, with the other settings as they are. */
typedef struct {
    bool on;
    int64_t change[PLACE_COUNT];
} Effect;

static Effect effect_of(const Planner *planner, Key key) {
    Effect effect = {.on = key_is_on(&planner->chosen, key)};
    const Footprint other = measure_switched(planner, key, !effect.on);
    for (Place place = 0; place < PLACE_COUNT; place++)
        effect.change[place] = (effect.on ? 1 : -1) * (footprint_total(&planner->footprint, place) -
                                                       footprint_total(&other, place));
    return effect;
}

static int key_count(const Planner *planner) {
    return !plan_trains(&planner->chosen)     ? 0
           : planner->chosen.ranks->count > 1 ? KEY_COUNT
                                              : KEY_STAGE;
}

static void print_row(FILE *stream, const char *title, const int64_t *bytes) {
    (void)fprintf(stream, "  %-36s", title);
    for (Place place = 0; place < PLACE_COUNT; place++) {
        bool blank = bytes[place] == 0 || bytes[place] == NO_LIMIT;
        (void)fprintf(stream, "%13s", blank ? "-" : format_bytes(bytes[place]).text);
    }
    (void)fputc('\n', stream);
}

static void print_heading(FILE *stream, const char *title) {
    (void)fprintf(stream, "%-38s%13s%13s%13s\n", title, PLACES[0], PLACES[1], PLACES[2]);
}

static void print_table(const Planner *planner, FILE *stream) {
    int64_t row[PLACE_COUNT];
    print_heading(stream,
                  planner->chosen.ranks->count > 1 ? "Memory of the fullest rank" : "Memory");
    for (MemoryCategory category = 0; category < MEMORY_CATEGORY_COUNT; category++) {
        for (Place place = 0; place < PLACE_COUNT; place++)
            row[place] = planner->footprint.bytes[place][category];
        print_row(stream, CATEGORIES[category].title, row);
    }
    for (Place place = 0; place < PLACE_COUNT; place++)
        row[place] = footprint_total(&planner->footprint, place);
    print_row(stream, "total", row);
    print_row(stream, "limit", planner->hardware.limits.bytes);
}

static void print_estimate(const Planner *planner, FILE *stream) {
    const double seconds = planner_step_seconds(planner, &planner->chosen);
    (void)fprintf(stream, "\nEstimate for the %s, with nothing timed: %.0f ms a step",
                  planner->hardware.name, 1e3 * seconds);
    if (planner->steps)
        (void)fprintf(stream, ", and %s for %s steps",
                      format_seconds(seconds * (double)planner->steps).text,
                      format_count(planner->steps).text);
    (void)fprintf(stream,
                  planner->mean_is_known
                      ? ".\nThe examples have %d tokens on average.\n"
                      : ".\nNo data was read, so every example is taken to have %d tokens.\n",
                  planner->mean.source);
}

static void put_estimate(JsonWriter *out, const Planner *planner) {
    const double seconds =
        plan_trains(&planner->chosen) ? planner_step_seconds(planner, &planner->chosen) : NAN;
    json_put_double(out, "predicted_step_ms", round(1e5 * seconds) / 100);
    json_put_double(out, "predicted_run_seconds",
                    planner->steps ? round(seconds * (double)planner->steps) : NAN);
}

/* Takes the frozen parameters to need as many bytes each as those that train, wherever they live.
 */
static void print_frozen_saving(const Planner *planner, FILE *stream) {
    const Model *model = planner->chosen.model;
    const int64_t trainable = model_trainable_parameters(model);
    int64_t state = 0;
    for (Place place = 0; place < PLACE_COUNT; place++) {
        const int64_t *bytes = planner->footprint.bytes[place];
        state += bytes[MEMORY_GRADIENTS] + bytes[MEMORY_MASTER] + bytes[MEMORY_MOMENTS];
    }
    const double frozen = (double)(model_parameters(model) - trainable);
    (void)fprintf(stream,
                  "%s parameters train; freezing the rest saves about %s of gradients and "
                  "optimizer state\n",
                  format_count(trainable).text,
                  format_bytes((int64_t)(frozen * (double)state / (double)trainable)).text);
}

void report_plan(const Planner *planner, FILE *stream) {
    const Plan *plan = &planner->chosen;
    const Model *model = plan->model;
    const bool trains = plan_trains(plan);
    (void)fprintf(stream, "%s, %d layers, %s parameters, %s, on %s: %d x %d tokens at a time\n",
                  family_name(model->architecture.family), model->layer_count,
                  format_count(model_parameters(model)).text, dtype_name(model->type),
                  planner->kind == DEVICE_CUDA ? "a GPU" : "the CPU",
                  trains ? plan->micro_batch : plan->eval_batch,
                  trains ? plan->longest.source : plan->eval_longest.source);
    if (trains && model_has_frozen_tensors(model))
        print_frozen_saving(planner, stream);
    if (plan_micro_batches(plan) > 1)
        (void)fprintf(stream, "%d micro-batches a step, with accumulation_order %s\n",
                      plan_micro_batches(plan), plan_order_name(plan));
    (void)fputc('\n', stream);
    print_table(planner, stream);
    report_ranks(planner, stream);

    for (Key key = 0; (int)key < key_count(planner); key++) {
        if (key == 0) {
            (void)fputc('\n', stream);
            print_heading(stream, "What each key changes, or would");
        }
        const Effect effect = effect_of(planner, key);
        char title[64];
        (void)snprintf(title, sizeof title, "%s (%s)", KEYS[key], effect.on ? "on" : "off");
        print_row(stream, title, effect.change);
    }

    const int32_t largest = planner_largest_batch(planner, plan);
    if (largest < 0)
        (void)fputs("\nGive device_memory_limit to see the largest micro-batch that fits.\n",
                    stream);
    else
        (void)fprintf(stream, "\nThe largest micro-batch that fits with these settings is %d.\n",
                      largest);
    if (trains)
        print_estimate(planner, stream);
}

/* A run reports on rank 0, which need not be the fullest. */
static Footprint own_footprint(const Planner *planner) {
    return planner_measure_rank(planner, &planner->chosen, 0);
}

static void put_place(JsonWriter *out, const Planner *planner, const Measured *measured,
                      Place place) {
    const Footprint footprint = measured ? own_footprint(planner) : planner->footprint;
    json_begin_object(out, PLACES[place]);
    json_put_int(out, "planned", footprint_total(&footprint, place));
    if (measured)
        json_put_int(out, "peak", measured->peak[place]);
    json_begin_object(out, "parts");
    for (MemoryCategory category = 0; category < MEMORY_CATEGORY_COUNT; category++)
        json_put_int(out, CATEGORIES[category].key, footprint.bytes[place][category]);
    json_end(out);
    json_end(out);
}

static void put_settings(JsonWriter *out, const Plan *plan) {
    json_begin_object(out, "settings");
    json_put_int(out, "micro_batch", plan->micro_batch);
    json_put_int(out, "accumulation", plan_micro_batches(plan));
    json_put_string(out, "accumulation_order", plan_order_name(plan));
    json_put_int(out, "eval_batch", plan->eval_batch);
    json_put_int(out, "recomputed_layers", plan_recomputed_layers(plan));
    json_put_bool(out, "cpu_checkpointing", plan->memory.host_checkpoints);
    json_put_string(out, "optimizer", PLACES[plan->memory.optimizer_place]);
    json_put_double(out, "ratio", plan->memory.ratio);
    json_put_string(out, "weights", PLACES[plan->memory.weight_place]);
    json_end(out);
}

static void put_advice(JsonWriter *out, const Planner *planner) {
    json_begin_object(out, "keys");
    for (Key key = 0; (int)key < key_count(planner); key++) {
        const Effect effect = effect_of(planner, key);
        json_begin_object(out, KEYS[key]);
        json_put_bool(out, "on", effect.on);
        for (Place place = 0; place < PLACE_COUNT; place++)
            json_put_int(out, PLACES[place], effect.change[place]);
        json_end(out);
    }
    json_end(out);
    const int32_t largest = planner_largest_batch(planner, &planner->chosen);
    if (largest < 0)
        json_put_null(out, "largest_micro_batch");
    else
        json_put_int(out, "largest_micro_batch", largest);
}

void report_json(const Planner *planner, const Measured *measured, FILE *stream) {
    JsonWriter out = {.stream = stream, .indent = 2};
    json_begin_object(&out, NULL);
    for (Place place = 0; place < PLACE_COUNT; place++)
        put_place(&out, planner, measured, place);
    json_put_bool(&out, "fits", planner->fits);
    put_settings(&out, &planner->chosen);
    put_advice(&out, planner);
    put_estimate(&out, planner);
    report_ranks_json(planner, measured ? measured->ranks : NULL, &out);
    if (measured && measured->checkpoint_copy)
        json_put_int(&out, "checkpoint_copy", measured->checkpoint_copy);
    if (measured && measured->driver.at_end) {
        json_begin_object(&out, "driver");
        json_put_int(&out, "at_start", measured->driver.at_start);
        json_put_int(&out, "after_first_step", measured->driver.after_first_step);
        json_put_int(&out, "at_end", measured->driver.at_end);
        json_end(&out);
    }
    json_end(&out);
}

void report_planned(const Planner *planner) {
    print_table(planner, stderr);
}

void report_measured(const Planner *planner, const Measured *measured) {
    const Footprint footprint = own_footprint(planner);
    for (Place place = 0; place < PLACE_COUNT; place++)
        if (footprint_total(&footprint, place))
            log_note("%s memory: planned %s, measured peak %s", PLACES[place],
                     format_bytes(footprint_total(&footprint, place)).text,
                     format_bytes(measured->peak[place]).text);
    log_note("the whole process, with its data and libraries, held at most %s of host memory",
             format_bytes(measured->resident).text);
    if (!measured->driver.at_end)
        return;
    const int64_t ours = footprint_total(&footprint, PLACE_DEVICE);
    const int64_t first = measured->driver.after_first_step, end = measured->driver.at_end;
    const int64_t rest = end - ours - measured->driver.at_start;
    if (rest < 0 || end < first) {
        log_note("the driver counts %s on the card, %s of it ours; another program's share changed "
                 "during the run",
                 format_bytes(end).text, format_bytes(ours).text);
        return;
    }
    log_note("the driver counts %s on the card: %s ours, %s the CUDA context and any other "
             "programs, %s kernel code and page rounding",
             format_bytes(end).text, format_bytes(ours).text,
             format_bytes(measured->driver.at_start).text, format_bytes(rest).text);
    if (first)
        log_note("of that, %s is kernel code loaded after step 1", format_bytes(end - first).text);
}
