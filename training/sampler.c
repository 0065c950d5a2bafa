#include "training/sampler.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/random.h"
#include "data/order.h"

Examples examples_new(const Dataset *dataset, int64_t capacity) {
    const DatasetInfo *info = dataset_info(dataset);
    const int64_t stride = round_up((int64_t)info->storage_bytes, sizeof(max_align_t));
    capacity = min64(capacity, info->count);
    return (Examples){.items = NEW(Example, capacity),
                      .storage = xmalloc((size_t)(capacity * stride)),
                      .storage_stride = stride};
}

void examples_free(Examples *examples) {
    free(examples->items);
    free(examples->storage);
}

static Example *add_example(Examples *examples, const Dataset *dataset, int64_t index,
                            int64_t epoch) {
    Example *example = &examples->items[examples->count];
    dataset_example(dataset, index, epoch,
                    bytes_after(examples->storage, examples->count * examples->storage_stride),
                    example);
    examples->count++;
    return example;
}

void examples_in_order(Examples *examples, const Dataset *dataset, int64_t first, int64_t count) {
    examples->count = 0;
    for (int64_t i = first; i < min64(first + count, dataset_info(dataset)->count); i++)
        add_example(examples, dataset, i, 0)->key = 0;
}

Examples sampler_examples(const Sampler *sampler) {
    return sampler->pool ? (Examples){.items = NEW(Example, sampler->batch)}
                         : examples_new(sampler->dataset, sampler->batch);
}

int64_t sampler_steps_per_epoch(const Sampler *sampler) {
    if (sampler->pool)
        return ceil_div(sampler->pool->count, sampler->batch);
    const int64_t count = dataset_info(sampler->dataset)->count;
    return sampler->drop_last ? count / sampler->batch : ceil_div(count, sampler->batch);
}

void sampler_avoid_duplicates(Sampler *sampler) {
    const int64_t steps = sampler_steps_per_epoch(sampler);
    const int64_t dropped =
        max64(dataset_info(sampler->dataset)->count - steps * sampler->batch, 0);
    sampler->distinct = distinct_batches_new(
        sampler->dataset,
        (DistinctOptions){steps, sampler->batch, sampler->shuffle, sampler->order_seed});
    const int64_t left_out = distinct_batches_left_out(sampler->distinct, 0) - dropped;
    if (left_out > 0)
        log_warning("%s: rows left out of the first epoch, as no batch had room that did not hold "
                    "one of their texts already: %s; use a smaller batch, or set batch_sampler to "
                    "batch_sampler to allow repeats",
                    sampler->dataset->source, format_count(left_out).text);
}

void sampler_close(Sampler *sampler) {
    distinct_batches_free(sampler->distinct);
    sampler->distinct = NULL;
}

static uint64_t step_seed(const Sampler *sampler, int64_t step) {
    return random_at(random_at(sampler->dropout_seed, RANDOM_DROPOUT), (uint64_t)step);
}

/* An example's key is the step's seed mixed with its index, which is never this large. */
static uint64_t step_key(const Sampler *sampler, int64_t step) {
    return random_at(step_seed(sampler, step), UINT64_MAX);
}

static void draw_from_pool(const Sampler *sampler, int64_t step, Examples *examples) {
    examples->count = (int32_t)sampler->batch;
    for (int64_t i = 0, at = step * sampler->batch; i < sampler->batch; i++, at++) {
        examples->items[i] = sampler->pool->items[at % sampler->pool->count];
        examples->items[i].key = random_at(sampler->dropout_seed, (uint64_t)at);
        examples->items[i].step_key = step_key(sampler, step);
    }
}

void sampler_draw(const Sampler *sampler, int64_t step, Examples *examples) {
    if (sampler->pool) {
        draw_from_pool(sampler, step, examples);
        return;
    }
    const int64_t count = dataset_info(sampler->dataset)->count;
    const int64_t epoch = step / sampler_steps_per_epoch(sampler);
    const int64_t first = step % sampler_steps_per_epoch(sampler) * sampler->batch;
    examples->count = 0;
    int64_t size = min64(sampler->batch, count - first);
    const int64_t *distinct =
        sampler->distinct
            ? distinct_batches_get(sampler->distinct, epoch, first / sampler->batch, &size)
            : NULL;
    for (int64_t at = first; at < first + size; at++) {
        const int64_t index = distinct           ? distinct[at - first]
                              : sampler->shuffle ? order_at(sampler->order_seed, epoch, count, at)
                                                 : at;
        Example *example = add_example(examples, sampler->dataset, index, epoch);
        example->key = random_at(step_seed(sampler, step), (uint64_t)index);
        example->step_key = step_key(sampler, step);
    }
}
