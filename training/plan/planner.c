#include "training/plan/planner.h"

#include <inttypes.h>
#include <math.h>

#include "base/alloc.h"
#include "training/attention.h"
#include "training/plan/cost.h"

enum { DEFAULT_EVAL_BATCH = 8 };

static Lengths longer(Lengths a, Lengths b) {
    return (Lengths){(int32_t)max64(a.source, b.source), (int32_t)max64(a.target, b.target)};
}

static bool check_batch(const char *what, const Model *model, int64_t sequences, Lengths longest,
                        Error *error) {
    const BatchShape one = batch_longest(model, 1, longest.source, longest.target);
    const int64_t most = MOST_BATCH_TOKENS / max64(max64(one.tokens, longest.target), 1);
    return sequences <= most ||
           input_error(error, "%s of %" PRId64 " is too large: at this length the most is %" PRId64,
                       what, sequences, most);
}

static bool check_search(const SearchOptions *search, int64_t sources, Error *error) {
    return sources <= most_searched_sources(search) ||
           input_error(error,
                       "generating %d tokens in %d beams for a batch of %" PRId64 " is too much: "
                       "lower max_new_tokens, num_beams or per_device_eval_batch_size",
                       search->max_tokens, search->beams, sources);
}

/* Sized by the lengths that the config allows and not by the data, so a plan needs no data. */
static bool plan_as_asked(Planner *planner, const PlanRequest *request, Error *error) {
    const Config *config = request->config;
    Ranks *ranks = request->ranks;
    const bool infers = config->do_eval || config->do_predict;
    const bool trains = config->do_train || !infers;
    const Lengths longest = spec_longest(request->spec, SPLIT_TRAIN);
    const Lengths eval_longest = longer(spec_longest(request->spec, SPLIT_VALIDATION),
                                        spec_longest(request->spec, SPLIT_TEST));
    if (!batch_size_resolve(&config->batch, ranks->count, &planner->batch, error))
        return false;
    const int64_t share = planner->batch.micro * planner->batch.accumulation;
    const int64_t eval_batch = config->eval_batch_size ? config->eval_batch_size
                               : trains                ? planner->batch.micro
                                                       : DEFAULT_EVAL_BATCH;
    if (!check_batch("a rank's batch", request->model, share, longest, error) ||
        !check_batch("an evaluation batch", request->model, eval_batch, eval_longest, error) ||
        (infers && !check_search(&request->search, eval_batch, error)))
        return false;

    const Model *model = request->model;
    const int stage = trains ? (int)config->zero_stage : 0;
    planner->partition = partition_new(model->spans, model->span_count, stage ? ranks->count : 1,
                                       config->optimizer.kind);
    planner->asked = (Plan){.model = model,
                            .partition = planner->partition,
                            .ranks = ranks,
                            .stage = stage,
                            .rule = config->optimizer.kind,
                            .moment_type = config->optimizer.moment_type,
                            .share = trains ? (int32_t)share : 0,
                            .micro_batch = trains ? (int32_t)planner->batch.micro : 0,
                            .longest = longest,
                            .eval_batch = infers ? (int32_t)eval_batch : 0,
                            .eval_longest = eval_longest,
                            .search = request->search,
                            .memory = config->memory,
                            .layer_major = config->memory.accumulation_order == ORDER_LAYER_MAJOR};
    return true;
}

/* From examples spread evenly over the data. */
static Lengths mean_lengths(const Dataset *dataset) {
    enum { MOST_SAMPLES = 4096 };
    const DatasetInfo *info = dataset_info(dataset);
    const int64_t samples = min64(info->count, MOST_SAMPLES);
    void *storage = xmalloc(info->storage_bytes);
    int64_t source = 0, target = 0;
    for (int64_t i = 0; i < samples; i++) {
        Example example;
        dataset_example(dataset, i * info->count / samples, 0, storage, &example);
        source += example.length;
        target += example.target_length;
    }
    free(storage);
    if (dataset->spec.task->features & FEATURE_EMBEDDINGS) /* `target` has counted the texts */
        return (Lengths){(int32_t)ceil_div(source, max64(target, 1)),
                         (int32_t)ceil_div(target, samples)};
    return (Lengths){(int32_t)ceil_div(source, samples), (int32_t)ceil_div(target, samples)};
}

static void describe_data(Planner *planner, const Config *config, const Dataset *train) {
    planner->mean_is_known = train;
    planner->mean = train ? mean_lengths(train) : planner->asked.longest;
    planner->steps = config->max_steps;
    if (train && !config->max_steps) {
        const int64_t count = dataset_info(train)->count, batch = planner->batch.total;
        const int64_t each_epoch = config->drop_last ? count / batch : ceil_div(count, batch);
        planner->steps = (int64_t)ceil(config->epochs * (double)each_epoch);
    }
}

/* Leaves a desktop its room if any settings allow that, and otherwise takes all that is free. */
static void choose_plan(Planner *planner) {
    Plan start = planner->asked;
    planner_drop_useless(planner, &start);
    Planner modest = *planner;
    modest.hardware.limits = planner->hardware.comfortable;
    if (planner->may_choose && (planner_choose(&modest, &start, &planner->chosen) ||
                                planner_choose(planner, &start, &planner->chosen)))
        return;
    planner->chosen = start;
    planner_choose_order(&modest, &planner->chosen);
}

double planner_step_seconds(const Planner *planner, const Plan *plan) {
    return plan_step_seconds(plan, planner->mean, &planner->hardware.rates, planner->probe);
}

bool planner_open(Planner *planner, const PlanRequest *request, Error *error) {
    const Config *config = request->config;
    const Model *model = request->model;
    Device *device = request->device;
    if (!plan_as_asked(planner, request, error))
        return false;
    if (request->gpu && (!gpu_check_type(request->gpu, model->type, error) ||
                         (model->fp8 && !gpu_check_type(request->gpu, DTYPE_E4M3, error))))
        return false;
    planner->asked.cudnn = attention_use_cudnn(config, model, request->kind, request->gpu, device);
    planner->asked.deterministic = config->deterministic;
    planner->kind = request->kind;
    planner->hardware =
        hardware_describe(config, request->kind, device, request->gpu, request->ranks);
    describe_data(planner, config, request->train);
    planner->may_choose = config->memory_mode == MEMORY_AUTO;
    planner->probe = probe_new(model);
    choose_plan(planner);
    planner->footprint = planner_measure(planner, &planner->chosen);
    planner->fits = planner_fits(planner, &planner->footprint);
    return true;
}

bool planner_is_tight(const Planner *planner) {
    /* A plan is roomy if it would still fit with a quarter more of everything. */
    const Plan *const plans[] = {&planner->asked, &planner->chosen};
    for (int i = 0; i < COUNT_OF(plans); i++) {
        Footprint larger = planner_measure(planner, plans[i]);
        for (Place place = 0; place < PLACE_COUNT; place++)
            larger.bytes[place][MEMORY_BUFFERS] += footprint_total(&larger, place) / 4;
        if (!planner_fits(planner, &larger))
            return true;
    }
    return false;
}

void planner_close(Planner *planner) {
    probe_free(planner->probe);
    partition_free(planner->partition);
}
