#include "data/noise.h"

#include <math.h>

#include "base/random.h"

/* Picks `wanted` of the `left` items that pass by; every subset is equally likely. */
typedef struct {
    uint64_t key;
    int64_t left, wanted;
} Picker;

static bool pick_next(Picker *picker) {
    bool picked = picker->left <= 1 ? picker->wanted > 0
                                    : random_below(random_at(picker->key, (uint64_t)picker->left),
                                                   picker->left) < picker->wanted;
    picker->left--;
    picker->wanted -= picked;
    return picked;
}

static bool can_mask(const Specials *specials, int32_t id) {
    return id != specials->first && id != specials->last && id != specials->padding;
}

int32_t most_masked(const DataOptions *options, int32_t length) {
    return (int32_t)ceil(options->mlm_probability * length);
}

/* Rounding at random keeps the rate exact on average, and the count within a known bound. */
static int64_t masked_count(const DataOptions *options, int64_t candidates, uint64_t bits) {
    double expected = options->mlm_probability * (double)candidates;
    return max64((int64_t)expected + (random_unit(bits) < expected - floor(expected)), 1);
}

void mask_tokens(const DataOptions *options, const Specials *specials, uint64_t key,
                 int32_t *storage, Example *example) {
    int32_t length = example->length, count = 0;
    int32_t *ids = storage, *targets = ids + length, *masked = targets + length;
    Picker picker = {.key = random_at(key, 0)};
    for (int32_t i = 0; i < length; i++) {
        ids[i] = example->ids[i];
        picker.left += can_mask(specials, ids[i]);
    }
    picker.wanted = masked_count(options, picker.left, random_at(key, 1));

    for (int32_t i = 0; i < length; i++) {
        if (!can_mask(specials, ids[i]) || !pick_next(&picker))
            continue;
        masked[count] = i;
        targets[count++] = ids[i];
        uint64_t bits = random_at(random_at(key, 2), (uint64_t)i);
        double fate = random_unit(bits);
        if (fate < 0.8)
            ids[i] = specials->mask;
        else if (fate < 0.9)
            ids[i] = (int32_t)random_below(random_mix(bits), specials->size);
    }
    example->ids = ids;
    example->targets = targets;
    example->masked = masked;
    example->target_length = count;
}

/* At least one token is hidden, and one is kept if there are two. */
static int32_t hidden_count(const DataOptions *options, int32_t length) {
    return (int32_t)max64(min64(lrint(length * options->mlm_probability), length - 1), 1);
}

int32_t corrupted_spans(const DataOptions *options, int32_t length) {
    int32_t hidden = hidden_count(options, length);
    double fewer = (double)min64(hidden, length - hidden);
    return (int32_t)max64(lrint(fewer / options->mean_noise_span_length), 1);
}

Lengths corrupted_lengths(const DataOptions *options, int32_t length) {
    int32_t hidden = hidden_count(options, length), spans = corrupted_spans(options, length);
    return (Lengths){.source = length - hidden + spans + 1, .target = hidden + spans + 1};
}

int32_t longest_uncorrupted(const DataOptions *options) {
    int32_t length = 1;
    while (corrupted_lengths(options, length + 1).source <= options->max_seq_length)
        length++;
    return length;
}

/* A run of tokens is split into random parts by picking among the gaps between them. */
static int32_t next_part(Picker *gaps) {
    int32_t length = gaps->left >= 0;
    while (gaps->left > 0 && !pick_next(gaps))
        length++;
    return length;
}

static int32_t *copy_part(int32_t *to, const int32_t **from, int32_t count) {
    memcpy(to, *from, (size_t)count * sizeof *to);
    *from += count;
    return to + count;
}

void corrupt_spans(const DataOptions *options, const Specials *specials, uint64_t key,
                   int32_t *storage, Example *example) {
    int32_t hidden = hidden_count(options, example->length);
    int32_t spans = corrupted_spans(options, example->length);
    Lengths lengths = corrupted_lengths(options, example->length);
    Picker kept_gaps = {random_at(key, 0), example->length - hidden - 1, spans - 1};
    Picker hidden_gaps = {random_at(key, 1), hidden - 1, spans - 1};

    const int32_t *from = example->ids;
    int32_t *source = storage, *target = storage + lengths.source;
    *example = (Example){.length = lengths.source,
                         .ids = source,
                         .target_length = lengths.target,
                         .targets = target};
    for (int32_t span = 0; span < spans; span++) {
        source = copy_part(source, &from, next_part(&kept_gaps));
        *source++ = *target++ = specials->first_sentinel - span;
        target = copy_part(target, &from, next_part(&hidden_gaps));
    }
    *source = *target = specials->end;
}
