#include "training/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "tasks/registry.h"
#include "tasks/scorer.h"
#include "training/sampler.h"

typedef struct {
    Engine *engine;
    const Plan *plan;
    const Dataset *dataset;
    const Scoring *scoring;
    Examples batch;
    Scorer *scorer;  /* on rank 0 */
    double labels;   /* of the batches scored so far */
    bool overflowed; /* a logit was not finite, which no loss would show if there are no labels */
    /* One batch's output: another rank's, or a generated one, which is laid out as in Generated. */
    int32_t *output;
} Evaluation;

/* The parts of a batch's generated output, in their order. */
typedef struct {
    int32_t *lengths; /* [count] */
    float *log_probs; /* [count] */
    int32_t *ids;     /* [count, max_tokens] */
} Generated;

static Generated generated_in(const void *output, int64_t count) {
    const int64_t part = count * (int64_t)sizeof(int32_t);
    return (Generated){bytes_after(output, 0), bytes_after(output, part),
                       bytes_after(output, 2 * part)};
}

static int64_t round_count(const Evaluation *e) {
    return ceil_div(dataset_info(e->dataset)->count,
                    (int64_t)e->plan->eval_batch * e->plan->ranks->count);
}

static void load_batch(Evaluation *e, int64_t round, int rank) {
    const int64_t size = e->plan->eval_batch;
    examples_in_order(&e->batch, e->dataset, (round * e->plan->ranks->count + rank) * size, size);
}

static int64_t output_bytes(const Plan *plan, const BatchShape *shape) {
    const Model *model = plan->model;
    if (plan->search.max_tokens)
        return shape->sequences * (2 + (int64_t)plan->search.max_tokens) * (int64_t)sizeof(int32_t);
    return model->units[model->unit_count - 1].output_bytes(model, shape);
}

/* The output of `count` targets from row `first` on, as MASKED_LM_HEAD lays it out. */
static ExampleOutput targets_output(const Evaluation *e, const int32_t *ids, int64_t first,
                                    int32_t count) {
    const int64_t k = e->plan->model->top_k;
    int64_t rows = 0;
    for (int32_t i = 0; k > 0 && i < e->batch.count; i++)
        rows += e->batch.items[i].target_length;
    const float *log_probs = bytes_after(ids, rows * (1 + k) * (int64_t)sizeof *ids);
    return (ExampleOutput){.stride = k,
                           .ids = ids + first,
                           .count = count,
                           .log_probs = log_probs + first * k,
                           .likeliest = ids + rows + first * k};
}

/* Cuts the output of example `i` from that of its batch, in which `*row` is the first row that the
 * examples before it have not taken. */
static ExampleOutput example_output(const Evaluation *e, const void *output, int32_t i,
                                    int64_t *row) {
    const Example *example = &e->batch.items[i];
    const Model *model = e->plan->model;
    const int64_t stride = model_logit_stride(model), first = *row;
    const float *logits = output;
    switch (e->scoring->output) {
    case OUTPUT_NOTHING: break;
    case OUTPUT_TOKEN_LOGITS:
        *row += example->length;
        return (ExampleOutput){logits + first * stride, stride, .count = example->length};
    case OUTPUT_SEQUENCE_LOGITS: return (ExampleOutput){logits + i * stride, stride, .count = 1};
    case OUTPUT_EMBEDDINGS: {
        const int64_t width = model->head->logit_width(&model->architecture);
        *row += example->text_count;
        return (ExampleOutput){logits + first * width, width, .count = example->text_count};
    }
    case OUTPUT_TARGET_IDS:
        *row += example->target_length;
        return targets_output(e, output, first, example->target_length);
    case OUTPUT_GENERATED_IDS: {
        const Generated all = generated_in(output, e->batch.count);
        return (ExampleOutput){.ids = all.ids + (int64_t)i * e->plan->search.max_tokens,
                               .count = all.lengths[i],
                               .log_probs = &all.log_probs[i]};
    }
    }
    return (ExampleOutput){0};
}

/* Rows of logits are padded, and the padding may hold anything. */
static bool logits_are_finite(const Model *model, const ExampleOutput *output) {
    const int64_t width = model->head->logit_width(&model->architecture);
    for (int64_t row = 0; row < output->count; row++)
        for (int64_t i = 0; i < width; i++)
            if (!isfinite(output->logits[row * output->stride + i]))
                return false;
    return true;
}

static void score_batch(Evaluation *e, const void *batch_output) {
    int64_t row = 0;
    for (int32_t i = 0; i < e->batch.count; i++) {
        const ExampleOutput output = example_output(e, batch_output, i, &row);
        e->overflowed |= output.logits && !logits_are_finite(e->plan->model, &output);
        for (int64_t t = 0; output.likeliest && t < output.count * output.stride; t++)
            e->overflowed |= isnan(output.log_probs[t]);
        scorer_add(e->scorer, &output);
    }
}

/* Takes this rank's output of a round to rank 0, which scores every rank's. */
static void deliver(Evaluation *e, int64_t round, const void *own) {
    Ranks *ranks = e->plan->ranks;
    const int end = ranks->rank ? ranks->rank + 1 : ranks->count;
    for (int rank = ranks->rank; rank < end; rank++) {
        load_batch(e, round, rank);
        if (!e->batch.count)
            break;
        const BatchShape shape = batch_measure(e->plan->model, e->batch.items, e->batch.count);
        const int64_t bytes = output_bytes(e->plan, &shape);
        if (ranks->rank) {
            ranks_send(ranks, 0, own, bytes);
            break;
        }
        if (rank)
            ranks_receive(ranks, rank, e->output, bytes);
        score_batch(e, rank ? e->output : own);
        e->labels += shape.labels;
    }
}

/* With a `prefix`, it shows its progress under that name. */
static void run_rounds(Evaluation *e, const char *prefix) {
    const Plan *plan = e->plan;
    const DatasetInfo *info = dataset_info(e->dataset);
    const int64_t rounds = round_count(e);
    const bool generates = plan->search.max_tokens > 0;
    double shown_at = clock_seconds();
    for (int64_t round = 0; round < rounds; round++) {
        load_batch(e, round, plan->ranks->rank);
        const Examples *batch = &e->batch;
        if (!generates || info->has_answers)
            engine_evaluate(e->engine, batch->items, batch->count);
        if (generates) {
            if (info->has_answers)
                engine_output(e->engine); /* only the loss was wanted */
            const Generated out = generated_in(e->output, batch->count);
            e->overflowed |= !engine_generate(e->engine, batch->items, batch->count, out.ids,
                                              out.lengths, out.log_probs);
            deliver(e, round, e->output);
        } else if (round > 0) { /* while the device works on this one */
            deliver(e, round - 1, engine_output(e->engine));
        }
        if (prefix && e->scorer && clock_seconds() - shown_at > 0.1) {
            log_live("%s: batch %" PRId64 "/%" PRId64, prefix, round + 1, rounds);
            shown_at = clock_seconds();
        }
    }
    if (!generates)
        deliver(e, rounds - 1, engine_output(e->engine));
}

/* On rank 0, returns the sum of all ranks' losses, and learns whether any of them overflowed. */
static double total_loss(Evaluation *e) {
    Ranks *ranks = e->plan->ranks;
    double own[2] = {engine_take_loss(e->engine), e->overflowed}, theirs[2];
    if (ranks->rank)
        ranks_send(ranks, 0, own, sizeof own);
    for (int rank = 1; rank < ranks->count && !ranks->rank; rank++) {
        ranks_receive(ranks, rank, theirs, sizeof theirs);
        own[0] += theirs[0];
        e->overflowed |= theirs[1] != 0;
    }
    return own[0];
}

static Results collect_results(const Dataset *dataset, const char *prefix, double loss,
                               const Metrics *metrics, double seconds, int64_t steps) {
    const DatasetInfo *info = dataset_info(dataset);
    Results results = {0};
    /* A loss that compares embeddings is not the head's, and comes with the metrics. */
    if (info->has_answers && !task_has(task_of(&dataset->spec), FEATURE_EMBEDDINGS))
        results_set(&results, prefix, "loss", loss);
    /* run_mlm.py reports the validation file's perplexity with no prefix. */
    if (task_of(&dataset->spec)->scoring.has_perplexity)
        results_set(&results, strcmp(prefix, "eval") ? prefix : NULL, "perplexity", exp(loss));
    for (int i = 0; i < metrics->count; i++)
        results_set(&results, prefix, metrics->items[i].name, metrics->items[i].value);
    results_set(&results, prefix, "runtime", seconds);
    results_set(&results, prefix, "samples", (double)info->count);
    results_set(&results, prefix, "samples_per_second", (double)info->count / seconds);
    results_set(&results, prefix, "steps_per_second", (double)steps / seconds);
    return results;
}

Results evaluation_dry_run(const Dataset *dataset, const char *prefix) {
    const Metrics metrics = scorer_dry_run(dataset);
    return collect_results(dataset, prefix, 0, &metrics, 1, 1);
}

static Evaluation evaluation_open(Engine *engine, const Plan *plan, const Dataset *dataset,
                                  Scorer *scorer) {
    const BatchShape longest = plan_longest_eval_batch(plan);
    return (Evaluation){.engine = engine,
                        .plan = plan,
                        .dataset = dataset,
                        .scoring = &task_of(&dataset->spec)->scoring,
                        .batch = examples_new(dataset, plan->eval_batch),
                        .scorer = scorer,
                        .output = xmalloc((size_t)output_bytes(plan, &longest))};
}

static void evaluation_close(Evaluation *e) {
    examples_free(&e->batch);
    free(e->output);
}

bool evaluation_predict(Engine *engine, const Plan *plan, const Dataset *dataset, Scorer *scorer) {
    Evaluation e = evaluation_open(engine, plan, dataset, scorer);
    run_rounds(&e, NULL);
    evaluation_close(&e);
    return !e.overflowed;
}

bool evaluation_run(Engine *engine, const Plan *plan, const Dataset *dataset, const char *prefix,
                    const char *folder, Results *results, Error *error) {
    const double started = clock_seconds();
    Evaluation e = evaluation_open(engine, plan, dataset,
                                   plan->ranks->rank == 0 ? scorer_open(dataset) : NULL);
    run_rounds(&e, prefix);
    const double loss = total_loss(&e) / loss_divisor(e.labels);
    Metrics metrics = {0};
    const bool ok = !e.scorer || scorer_finish(e.scorer, folder, prefix, &metrics, error);

    if (e.scorer && (e.overflowed || !isfinite(loss)))
        log_warning("%s: some of the model's outputs are not finite, so its predictions and scores "
                    "cannot be trusted; check its weights%s",
                    prefix, plan->model->type == DTYPE_F16 ? ", or try bf16" : "");

    *results = collect_results(dataset, prefix, loss, &metrics, clock_seconds() - started,
                               round_count(&e));
    ranks_broadcast(plan->ranks, results, sizeof *results);

    scorer_close(e.scorer);
    evaluation_close(&e);
    return ok;
}
