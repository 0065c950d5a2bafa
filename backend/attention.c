#include "backend/attention.h"

#include <math.h>

/* Split the keys across blocks until there are 512 blocks to fill the GPU, with at least 64 keys
 * in each. */
enum { ENOUGH_SHARES = 512, FEWEST_KEYS = 64, ALIGNMENT = 256 };

static int64_t count_pairs(const Attention *attention) {
    return (int64_t)attention->sequences * attention->heads;
}

static int64_t count_shares(const Attention *attention) {
    int64_t pairs = count_pairs(attention);
    return max64(pairs, min64(pairs * ceil_div(attention->longest_k, FEWEST_KEYS), ENOUGH_SHARES));
}

int32_t attention_most_parts(const Attention *attention) {
    return (int32_t)(count_shares(attention) / max64(count_pairs(attention), 1));
}

bool attention_suits_wgmma(const Attention *attention) {
    return attention->type != DTYPE_F32 &&
           (attention->head_size == 64 || attention->head_size == 128);
}

/* One pass does far less work than two, but cannot divide a pair. So there must be enough pairs to
 * keep most SMs busy, and none so long that the others wait for it. */
bool attention_suits_one_pass(const Attention *attention, int sm_count) {
    static const double TWO_PASSES = 1.5; /* their time, over that of one pass on all SMs */
    const int64_t pairs = count_pairs(attention);
    if (attention->head_size != 64 || attention->longest_q > ONE_PASS_QUERIES || pairs == 0)
        return false;
    const double sequences = attention->sequences;
    const double mean =
        (double)attention->q_rows * (double)attention->k_rows / sequences / sequences;
    const double longest = (double)attention->longest_q * attention->longest_k;
    const double busiest = fmax((double)ceil_div(pairs, sm_count) * mean, longest);
    return busiest <= TWO_PASSES * (double)pairs * mean / sm_count;
}

/* Enough for two blocks on each of 144 SMs. */
static int64_t count_position_shares(const Attention *attention) {
    int64_t tiles = count_pairs(attention) * ceil_div(attention->longest_k, DISENTANGLED_TILE);
    return min64(tiles, max64(attention->heads, 288));
}

int32_t disentangled_most_parts(const Attention *attention) {
    return (int32_t)(count_position_shares(attention) / attention->heads);
}

int64_t disentangled_share_floats(const Attention *attention) {
    return 2 * round_up(attention->longest_k, DISENTANGLED_TILE) *
           round_up(attention->head_size, DISENTANGLED_TILE);
}

static int64_t take_words(int64_t *used, int64_t count) {
    int64_t offset = *used;
    *used += round_up(count * 4, ALIGNMENT);
    return offset;
}

AttentionScratch attention_scratch(const Attention *attention) {
    int64_t queries = attention->heads * attention->q_rows;
    int64_t distances = max64(2 * (int64_t)attention->longest_k - 1, 0);
    AttentionScratch scratch = {0};
    scratch.deltas = take_words(&scratch.bytes, queries);
    scratch.words = take_words(&scratch.bytes, queries);
    scratch.queue = take_words(&scratch.bytes, 1 + (int64_t)attention->sequences);
    scratch.shares = take_words(&scratch.bytes, is_disentangled(attention)
                                                    ? count_position_shares(attention) *
                                                          disentangled_share_floats(attention)
                                                    : count_shares(attention) * distances);
    return scratch;
}

int64_t attention_scratch_bytes(const Attention *attention) {
    return attention_scratch(attention).bytes;
}
