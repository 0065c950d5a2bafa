#include "training/trainer.h"

#include <inttypes.h>
#include <math.h>

#include "base/log.h"
#include "training/overflow.h"
#include "training/schedule.h"

/* With no scale to lower, a run that has skipped this many steps will not recover. */
enum { MOST_SKIPPED_IN_A_ROW = 50 };
/* No scale mends a forward pass. */
enum { MOST_BAD_LOSSES_IN_A_ROW = 10 };

bool trainer_prepare(Trainer *trainer, const Dataset *dataset, int64_t batch, Error *error) {
    const Config *config = trainer->config;
    trainer->progress = (Progress){.scaler = scaler_start(&config->scaler)};
    sampler_close(&trainer->sampler);
    trainer->sampler = (Sampler){.dataset = dataset,
                                 .batch = batch,
                                 .shuffle = config->shuffle,
                                 .drop_last = config->drop_last,
                                 .order_seed = (uint64_t)config->data_seed,
                                 .dropout_seed = (uint64_t)config->seed};
    const int64_t steps = sampler_steps_per_epoch(&trainer->sampler);
    if (steps == 0)
        return input_error(error,
                           "dataloader_drop_last leaves nothing: the batch is %" PRId64
                           " and there are "
                           "%" PRId64 " examples; use a smaller batch",
                           batch, dataset_info(trainer->sampler.dataset)->count);
    const DataSpec *spec = &dataset->spec;
    if (spec->task->check_batch && !spec->task->check_batch(dataset, batch, error))
        return false;
    if ((spec->task->features & FEATURE_EMBEDDINGS) &&
        spec->options.batch_sampler == SAMPLER_NO_DUPLICATES)
        sampler_avoid_duplicates(&trainer->sampler);
    trainer->total_steps =
        config->max_steps ? config->max_steps : (int64_t)ceil(config->epochs * (double)steps);
    return true;
}

double trainer_epoch(const Trainer *trainer) {
    return (double)trainer->progress.step / (double)sampler_steps_per_epoch(&trainer->sampler);
}

int64_t trainer_period(const Trainer *trainer, Cadence cadence) {
    return cadence.unit == EVERY_NEVER   ? 0
           : cadence.unit == EVERY_EPOCH ? sampler_steps_per_epoch(&trainer->sampler)
                                         : cadence_steps(cadence, trainer->total_steps);
}

int64_t trainer_next_due(const Trainer *trainer, Cadence cadence) {
    const int64_t period = trainer_period(trainer, cadence);
    return period ? round_up(trainer->progress.step + 1, period) : INT64_MAX;
}

/* A step whose work is queued, and whose gradient check has not been read. */
typedef struct {
    bool pending;
    StepRecord record;
    double labels;
    double since;  /* when the step before it ended */
    bool hopeless; /* the step before it showed that the run will not recover */
} QueuedStep;

static bool may_recover(const Trainer *trainer) {
    const Progress *progress = &trainer->progress;
    const bool adapts = progress->scaler.settings.fixed_scale == 0;
    return progress->bad_losses_in_a_row < min64(MOST_BAD_LOSSES_IN_A_ROW, trainer->total_steps) &&
           (adapts || progress->skipped_in_a_row < MOST_SKIPPED_IN_A_ROW);
}

static bool finish_step(Trainer *trainer, QueuedStep *queued, Error *error) {
    if (!queued->pending)
        return true;
    const GradStats grad_stats = parameters_grad_stats(engine_parameters(trainer->engine));
    const double now = clock_seconds();
    Progress *progress = &trainer->progress;
    StepRecord record = queued->record;
    record.step = ++progress->step;
    record.epoch = trainer_epoch(trainer);
    record.loss = grad_stats.loss / loss_divisor(queued->labels);
    record.grad_norm = grad_stats.norm;
    record.skipped = grad_stats.skip;
    record.seconds = now - queued->since;
    *queued = (QueuedStep){.since = now};

    progress->applied += !grad_stats.skip;
    progress->skipped_in_a_row = grad_stats.skip ? progress->skipped_in_a_row + 1 : 0;
    progress->bad_losses_in_a_row = isfinite(record.loss) ? 0 : progress->bad_losses_in_a_row + 1;
    progress->loss += isfinite(record.loss) ? record.loss : 0;
    progress->losses += isfinite(record.loss) != 0;
    progress->samples += record.samples;
    progress->flops += record.flops;
    progress->seconds += record.seconds;
    if (trainer->on_step && !trainer->on_step(trainer->context, &record, error))
        return false;

    queued->hopeless = !scaler_update(&progress->scaler, grad_stats.skip) || !may_recover(trainer);
    return !queued->hopeless;
}

static double learning_rate(const Trainer *trainer) {
    return schedule_rate(&trainer->config->schedule, trainer->total_steps,
                         trainer->progress.applied);
}

/* They depend on whether the step before was skipped. */
static void set_scalars(Trainer *trainer, double labels) {
    const Config *config = trainer->config;
    const Progress *progress = &trainer->progress;
    OptimizerSettings settings = config->optimizer;
    schedule_betas(&config->schedule, progress->applied, settings.betas);
    const StepScalars scalars = {
        .rule = rule_for_update(&settings, learning_rate(trainer), progress->applied + 1),
        .loss_scale = progress->scaler.scale,
        .loss_weight = (float)(progress->scaler.scale / loss_divisor(labels))};
    parameters_set_scalars(engine_parameters(trainer->engine), &scalars);
}

static bool queue_passes(Trainer *trainer, const Examples *examples, double labels,
                         QueuedStep *queued, Error *error) {
    const Plan *plan = trainer->plan;
    const Ranks *ranks = plan->ranks;
    const int64_t first = rank_first_example(examples->count, ranks->rank, ranks->count);
    const int64_t end = rank_first_example(examples->count, ranks->rank + 1, ranks->count);
    const int64_t micro_steps =
        ceil_div(ceil_div(examples->count, ranks->count), plan->micro_batch);

    /* A loss over the whole step needs every embedding before the first backward. If the
     * micro-batches are not all under way together, that takes a forward pass of its own. */
    const bool embeds = plan->model->head->embeds_texts;
    const bool embeds_first = embeds && micro_steps > plan_group_size(plan);
    if (embeds)
        engine_begin_embedding(trainer->engine, examples->items, examples->count);
    for (int64_t done = 0; embeds_first && done < micro_steps; done++) {
        const int64_t at = min64(first + done * plan->micro_batch, end);
        engine_embed(trainer->engine, examples->items + at,
                     (int32_t)min64(plan->micro_batch, end - at));
    }

    bool ok = true;
    for (int64_t done = 0, group; done < micro_steps && ok; done += group) {
        const int64_t at = min64(first + done * plan->micro_batch, end);
        group = min64(plan_group_size(plan), micro_steps - done);
        engine_forward(trainer->engine, examples->items + at,
                       (int32_t)min64(group * plan->micro_batch, end - at), (int32_t)group);
        if (embeds && !embeds_first)
            engine_embed_group(trainer->engine);
        /* Only backward needs the last step's gradient check, for its loss scale. Reading it here
         * leaves the device a whole forward to get on with. */
        if (done == 0) {
            ok = finish_step(trainer, queued, error);
            set_scalars(trainer, labels);
        }
        if (embeds && done == 0)
            engine_take_step_loss(trainer->engine);
        engine_backward(trainer->engine, (MicroStep){done == 0, done + group == micro_steps});
    }
    return ok;
}

static bool queue_step(Trainer *trainer, const Examples *examples, QueuedStep *queued,
                       Error *error) {
    const Plan *plan = trainer->plan;
    const BatchShape whole = batch_measure(plan->model, examples->items, examples->count);
    if (!queue_passes(trainer, examples, whole.labels, queued, error))
        return false;

    const bool decodes = is_encoder_decoder(&plan->model->architecture);
    queued->pending = true;
    queued->labels = whole.labels;
    queued->record = (StepRecord){.samples = examples->count,
                                  .tokens = whole.tokens + (decodes ? whole.target_tokens : 0),
                                  .flops = model_flops(plan->model, &whole),
                                  .learning_rate = learning_rate(trainer),
                                  .loss_scale = trainer->progress.scaler.scale};
    parameters_update(engine_parameters(trainer->engine), trainer->config->clip);
    return true;
}

/* The last step was skipped, so running it again meets the same overflow. */
static void explain_overflow(Trainer *trainer, Examples *examples, Error *error) {
    const Progress *progress = &trainer->progress;
    const bool in_loss = progress->bad_losses_in_a_row > 0;
    sampler_draw(&trainer->sampler, progress->step - 1, examples);
    const BatchShape whole = batch_measure(trainer->plan->model, examples->items, examples->count);
    OverflowWatch *watch = overflow_watch_begin(trainer->engine, trainer->plan->model);
    ASSERT(queue_passes(trainer, examples, whole.labels, &(QueuedStep){0}, error));
    overflow_watch_explain(watch, trainer->plan->ranks, !in_loss, error);
    if (in_loss)
        error_within(error, "step %" PRId64 ": the loss has not been finite for %" PRId64 " steps",
                     progress->step, progress->bad_losses_in_a_row);
    else
        error_within(error,
                     "step %" PRId64 ": the gradients have not been finite for %" PRId64
                     " steps, and the loss scale of %g cannot fall",
                     progress->step, progress->skipped_in_a_row, progress->scaler.scale);
}

bool trainer_run(Trainer *trainer, int64_t until, Error *error) {
    Examples examples = sampler_examples(&trainer->sampler);
    QueuedStep queued = {.since = clock_seconds()};
    bool ok = true;
    trainer->interrupt = INTERRUPT_NONE;
    for (int64_t step = trainer->progress.step; step < until && ok && !trainer->interrupt; step++) {
        sampler_draw(&trainer->sampler, step, &examples);
        ok = queue_step(trainer, &examples, &queued, error);
        if (ok)
            trainer->interrupt = interrupts_take(trainer->plan->ranks);
    }
    ok = ok && finish_step(trainer, &queued, error);
    trainer->diverged = queued.hopeless;
    if (queued.hopeless)
        explain_overflow(trainer, &examples, error);
    examples_free(&examples);
    return ok;
}
