/* The likeliest columns of logits, and the ops of greedy and beam search. */
#include <float.h>

#include "backend/cuda/logits.cuh"
#include "backend/search/rules.h"

enum { STEP_THREADS = 256 };

/* Goes through a row's columns, best first. Each thread of the block offers its best column. When
 * one is taken, its warp finds that thread's next. */
template <int N> struct Ranking {
    Logits logits;
    LogitSoftmax softmax;
    Rank mine;

    /* One pass gives both the softmax and the pack that has the thread's best column. */
    __device__ explicit Ranking(Logits row) : logits(row), mine(0) {
        float peak = -FLT_MAX, sum = 0;
        int best_pack = threadIdx.x * N;
        for_each_pack<N>(logits, -INFINITY, [&](int64_t index, Floats<N> x) {
            float highest = peak;
#pragma unroll
            for (int i = 0; i < N; i++)
                highest = fmaxf(highest, x.at[i]);
            best_pack = highest > peak ? (int)index : best_pack;
            sum *= quick_exp(peak - highest);
            peak = highest;
#pragma unroll
            for (int i = 0; i < N; i++)
                sum += quick_exp(x.at[i] - peak);
        });
#pragma unroll
        for (int column = best_pack; column < best_pack + N; column++)
            if (column < logits.count)
                mine = max(mine, rank_of(logits.first[column], column));
        softmax.peak = block_max(peak);
        softmax.sum = block_sum(sum * quick_exp(peak - softmax.peak));
    }

    __device__ int32_t take_next() {
        const Rank best = block_best(mine);
        if (__any_sync(ALL_LANES, mine == best)) {
            const int owner = column_of(best) / N % blockDim.x;
            Rank next = 0;
            for (int64_t i = threadIdx.x % WARP;; i += WARP) {
                const int64_t column = (owner + i / N * blockDim.x) * N + i % N;
                if (column >= logits.count)
                    break;
                const Rank rank = rank_of(logits.first[column], column);
                next = rank < best && rank > next ? rank : next;
            }
            next = warp_best(next);
            mine = mine == best ? next : mine;
        }
        return min64(column_of(best), logits.count - 1); /* NaNs can leave no column to offer */
    }
};

DEVICE_FN Lane lane_of_block() {
    return {(int32_t)threadIdx.x, (int32_t)blockDim.x};
}

template <int N> static __global__ void __launch_bounds__(MOST_THREADS) top_k_kernel(TopK op) {
    await_previous_kernel();
    const int64_t row = blockIdx.x;
    const Logits logits = {op.logits + row * op.stride, op.width, 1};
    Ranking<N> ranking(logits);
    const LogitSoftmax &softmax = ranking.softmax;
    for (int place = 0; place < op.k; place++) {
        const int32_t column = ranking.take_next();
        if (threadIdx.x == 0) {
            const float logit = logits.first[column];
            op.columns[row * op.k + place] = column;
            op.scores[row * op.k + place] = op.keeps_logits ? logit : softmax.log_chance(logit);
        }
    }
}

/* A block takes a row. All its threads check each token against the rules, and the first keeps the
 * shortlist. */
template <int N>
static __global__ void __launch_bounds__(MOST_THREADS)
    next_tokens_kernel(const __grid_constant__ NextTokens op) {
    await_previous_kernel();
    const SearchState *search = &op.search;
    const SearchOptions *options = &search->options;
    const Hypothesis hypothesis = hypothesis_in_row(search, op.first_row + blockIdx.x);
    if (hypothesis.history.count == 0)
        return;
    const Logits logits = {op.logits + blockIdx.x * op.stride, search->vocabulary, 1};
    Ranking<N> ranking(logits);
    const LogitSoftmax &softmax = ranking.softmax;

    TokenShortlist list = {};
    if (threadIdx.x == 0) {
        list = shortlist_for(search, &hypothesis);
        if (!isfinite(softmax.log_chance(softmax.peak)))
            search->overflowed[hypothesis.beam] = true;
    }
    for (int offered = 0; offered < search->vocabulary; offered++) {
        const int32_t id = ranking.take_next();
        const float logit = logits.first[id];
        const bool banned =
            __syncthreads_or(token_is_banned(options, &hypothesis, id, lane_of_block()));
        const bool penalized =
            __syncthreads_or(token_is_penalized(options, &hypothesis, id, lane_of_block()));
        const float score = search_needs_logits(options) ? logit : softmax.log_chance(logit);
        if (__syncthreads_or(threadIdx.x == 0 &&
                             shortlist_offer(&list, {id, score}, banned, penalized)))
            break;
    }
}

/* A block takes a source. */
static __global__ void __launch_bounds__(STEP_THREADS)
    search_step_kernel(const __grid_constant__ SearchStep op) {
    __shared__ ChosenBeams chosen;
    await_previous_kernel();
    const SearchState *search = &op.search;
    const int32_t source = search->batch.sources[blockIdx.x];
    if (threadIdx.x == 0)
        chosen = op.advances ? beams_choose(search, source) : ChosenBeams{search->sources[source]};
    __syncthreads();
    if (op.advances)
        beams_inherit(search, source, &chosen, lane_of_block());
    beams_enter_batch(search, blockIdx.x, &chosen.source, lane_of_block());
}

/* Launches the first kernel if it can read the logits in packs, and otherwise the second. */
template <typename Op>
static void launch_for_rows(Device *device, void (*packed)(Op), void (*plain)(Op), const Op &op,
                            int64_t width) {
    if (op.rows == 0)
        return;
    if (op.stride % QUAD == 0 && pack_aligned(op.logits))
        launch_early(device, packed, op.rows, threads_for(ceil_div(width, QUAD)), op);
    else
        launch_early(device, plain, op.rows, threads_for(width), op);
}

void cuda_top_k(Device *device, const TopK *args) {
    TopK op = *args;
    op.stride = op.stride ? op.stride : op.width;
    if (op.k > 0)
        launch_for_rows(device, top_k_kernel<QUAD>, top_k_kernel<1>, op, op.width);
}

void cuda_next_tokens(Device *device, const NextTokens *op) {
    launch_for_rows(device, next_tokens_kernel<QUAD>, next_tokens_kernel<1>, *op,
                    op->search.vocabulary);
}

void cuda_search_step(Device *device, const SearchStep *op) {
    if (op->search.batch.count > 0)
        launch_early(device, search_step_kernel, op->search.batch.count, STEP_THREADS, *op);
}
