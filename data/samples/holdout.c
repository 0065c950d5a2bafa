#include "data/samples/holdout.h"

#include "base/containers.h"
#include "base/random.h"
#include "data/files/source.h"
#include "data/samples/sample.h"

typedef struct {
    uint64_t stratum;
    uint64_t rank; /* random, and the same for all samples of one group */
    int64_t index;
} SampleKey;

static uint64_t hash_text(uint64_t key, Slice text) {
    for (size_t at = 0; at < text.length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, text.bytes + at, (size_t)min64(sizeof word, (int64_t)(text.length - at)));
        key = random_at(key, word);
    }
    return random_at(key, text.length);
}

static bool read_keys(const char *path, const DataSpec *spec, SampleKey **keys, Error *error) {
    const TaskData *task = spec->task;
    const uint64_t seed = random_at(spec->split_seed, RANDOM_HOLDOUT);
    Tally unused = {0}; /* The conversion that follows reports on the file. */
    Table table;
    SampleReader reader = {0};
    Sample sample;
    ReadResult result = READ_ERROR;
    if (table_open(&table, path, &spec->options, task->table_flags, &unused, error) &&
        samples_open(&reader, &table, spec, SPLIT_TRAIN, &unused, error))
        while ((result = samples_next(&reader, &sample, error)) == READ_ONE) {
            const int64_t index = arrlen(*keys);
            const SampleKey key = {
                task->holdout_stratum ? hash_text(0, task->holdout_stratum(&sample)) : 0,
                task->holdout_group ? hash_text(seed, task->holdout_group(&sample))
                                    : random_at(seed, (uint64_t)index),
                index};
            arrput(*keys, key);
        }
    samples_close(&reader);
    table_close(&table);
    return result == READ_END;
}

static int by_stratum_then_rank(const void *a, const void *b) {
    const SampleKey *x = a, *y = b;
    if (x->stratum != y->stratum)
        return x->stratum < y->stratum ? -1 : 1;
    return (x->rank > y->rank) - (x->rank < y->rank);
}

/* If most samples are alone in their stratum, as with values to fit, strata are of no use. */
static void sort_keys(SampleKey *keys, int64_t count) {
    qsort(keys, (size_t)count, sizeof *keys, by_stratum_then_rank);
    int64_t strata = 1;
    for (int64_t i = 1; i < count; i++)
        strata += keys[i].stratum != keys[i - 1].stratum;
    if (2 * strata <= count)
        return;
    for (int64_t i = 0; i < count; i++)
        keys[i].stratum = 0;
    qsort(keys, (size_t)count, sizeof *keys, by_stratum_then_rank);
}

/* Goes through the groups, and holds one out whenever that brings the share held so far closer to
 * the percentage. That spreads them evenly over the strata. The first group of each stratum always
 * stays, so that training sees every class. Returns the number of samples held out. */
static int64_t hold_out_groups(const SampleKey *keys, int64_t count, int64_t percentage,
                               bool *held) {
    int64_t total = 0, spare_begin = 0, spare_end = 0;
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && by_stratum_then_rank(&keys[end], &keys[begin]) == 0)
            end++;
        if (begin == 0 || keys[begin].stratum != keys[begin - 1].stratum)
            continue;
        spare_begin = begin;
        spare_end = end;
        if (100 * total + 50 * (end - begin) > percentage * end)
            continue;
        for (int64_t i = begin; i < end; i++)
            held[keys[i].index] = true;
        total += end - begin;
    }
    if (total > 0)
        return total;
    for (int64_t i = spare_begin; i < spare_end; i++) /* The share rounded down to nothing. */
        held[keys[i].index] = true;
    return spare_end - spare_begin;
}

bool *holdout_choose(const char *path, const DataSpec *spec, Error *error) {
    SampleKey *keys = NULL;
    bool *held = NULL;
    if (read_keys(path, spec, &keys, error)) {
        const int64_t count = arrlen(keys);
        for (int64_t i = 0; i < count; i++)
            arrput(held, false);
        if (count > 0)
            sort_keys(keys, count);
        if (hold_out_groups(keys, count, spec->options.validation_split_percentage, held) == 0) {
            input_error(error,
                        "%s: there is too little data to hold out a share of it; add rows, or give "
                        "a validation_file",
                        source_label(path).text);
            arrfree(held);
        }
    }
    arrfree(keys);
    return held;
}
