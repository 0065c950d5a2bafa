/* A computing warpgroup's view of the pipeline, and the running and launching of a block. */
#pragma once

#include "backend/cuda/attention/hopper/supply.cuh"

namespace hopper {

/* Starts c = a b'. The kept tile is read from shared memory each time. Held in registers round the
 * loop, it was overwritten by the code that ptxas 13.0 made. */
template <typename S> DEVICE_FN void start_scores(Sums &c, const Panels<S> &a, const Panels<S> &b) {
    EACH(k, S::HEAD / 16) {
        wgmma<typename S::Element, ALONG_ROWS>(c, describe<ALONG_ROWS>(a[k / 4], 0, k % 4),
                                               describe<ALONG_ROWS>(b[k / 4], 0, k % 4), k > 0);
    }
}

/* The 16 bytes at (row + down, across), where `row` is a multiple of 8. */
DEVICE_FN uint4 load_chunk(const Tile<SIDE, SIDE> &tile, int row, int down, int across) {
    return *(const uint4 *)__cvta_shared_to_generic(locate(tile, row, 0, down, across));
}

/* A warp's 16 rows of a result: out, or a gradient. */
template <typename S> struct Accumulator {
    Sums panels[S::PANELS][1] = {};

    /* Starts to add a b. */
    __device__ __forceinline__ void start_adding(const uint32_t (&a)[SIDE / 16][1][4],
                                                 const Panels<S> &b) {
        EACH(p, S::PANELS) {
            start_fragments<typename S::Element>(panels[p], a, b[p]);
        }
    }

    __device__ __forceinline__ void fence() {
        EACH(p, S::PANELS) {
            fence_registers(panels[p]);
        }
    }

    /* Multiplies the lane's upper or lower row. */
    __device__ __forceinline__ void scale_row(int half, float factor) {
        EACH(p, S::PANELS) EACH(i, SIDE / 4) {
            panels[p][0][i / 2][2 * half + i % 2] *= factor;
        }
    }

    __device__ __forceinline__ void scale(float factor) {
        scale_row(0, factor);
        scale_row(1, factor);
    }

    /* Applies the op to the warp's rows, of which `rows` exist, from its row `first` on. A lane
     * holds both elements of each of its pairs. */
    __device__ __forceinline__ void rotate(const Rotary &op, int first, int rows) {
        constexpr int EIGHTS = SIDE / 8, HALF = S::PANELS * EIGHTS / 2;
        float positions[2];
        EACH(half, 2) {
            const int row = row_of(0, 2 * half),
                      position = row < rows ? op.positions[first + row] : 0;
            positions[half] = op.inverse ? -position : position;
        }
        EACH(n, HALF) EACH(e, 4) {
            float sine, cosine;
            quick_sincos(__fmul_rn(positions[e / 2], __ldg(&op.frequencies[column_of(n, e)])),
                         &sine, &cosine);
            float &low = panels[n / EIGHTS][0][n % EIGHTS][e];
            float &high = panels[(n + HALF) / EIGHTS][0][(n + HALF) % EIGHTS][e];
            const float turned_low = low * cosine - high * sine;
            high = high * cosine + low * sine;
            low = turned_low;
        }
    }

    /* Writes the first `rows` rows to array[index]. They pass through the warp's own rows of a tile
     * that is no longer needed, so that each store fills whole cache lines. */
    __device__ __forceinline__ void store(void *array, int64_t index, int64_t stride, int rows,
                                          Panels<S> &room, int warp_row) {
        EACH(p, S::PANELS) {
            uint32_t rounded[SIDE / 16][1][4];
            to_fragments<S>(rounded, panels[p]);
            EACH(k, SIDE / 16) {
                stmatrix(by_columns(room[p], warp_row, 16 * k), rounded[k][0]);
            }
        }
        __syncwarp();
        const int down = lane_id() / 8, across = lane_id() % 8 * PACK;
        uint16_t *to = (uint16_t *)array + index + down * stride + across;
        EACH(i, 4) EACH(p, S::PANELS) {
            const uint4 chunk = load_chunk(room[p], warp_row + i / 2 * 8, i % 2 * 4 + down, across);
            if (4 * i + down < rows)
                *(uint4 *)(to + 4 * i * stride + p * SIDE) = chunk;
        }
    }
};

/* Calls run(dropout) with a constant, so that each case is straight code of its own. */
template <typename Run> DEVICE_FN void with_dropout(const Params &op, Run run) {
    if (op.threshold > 0)
        run(true);
    else
        run(false);
}

/* A word whose lowest `count` bits are set, for any count. */
DEVICE_FN uint32_t low_bits(int count) {
    return __funnelshift_lc(~0u, 0, max(count, 0));
}

/* One warpgroup with the tile that it keeps. Its scores have the kept rows down and the streamed
 * rows across. */
template <typename P> struct Group {
    typedef typename P::Stage Stage;
    P &shared;
    int number;
    int warp_row;                /* the warp's first row in the tile */
    unsigned kept_count, stages; /* how many came before those at hand */
    int item_row;                /* the warp's first row in the item */
    const Item *item;
    int first;                  /* the first kept row */
    int column;                 /* the first streamed row of the stage at hand */
    int begin, end;             /* of the streamed rows that this tile meets */
    int whole_begin, whole_end; /* of those that all of its rows meet */

    __device__ __forceinline__ void take(const Item &next, int tile) {
        const Band &band = next.band;
        item = &next;
        item_row = tile * SIDE + warp_row;
        first = uniform(next.first) + tile * SIDE;
        begin = uniform(band.begin(first));
        end = uniform(band.end(first + SIDE));
        whole_begin = uniform(min(first + SIDE, band.kept) - 1 - band.back);
        whole_end = uniform(band.end(first + 1));
    }

    __device__ __forceinline__ typename P::Kept &await_kept() {
        return shared.kept.await_value(kept_count);
    }

    /* Lets the stages go by that only other warpgroups need. */
    __device__ __forceinline__ void skip_to(int row) {
#pragma unroll 1
        for (; column < row; column += SIDE, stages++) {
            shared.stages.await_value(stages);
            shared.stages.release(stages);
        }
    }

    /* Calls compute(stage) for each stage that the tile meets, and waits for the last matmuls. The
     * matmuls that end one call may run on into the next, which calls release_previous once they
     * have finished. */
    template <typename Compute, typename... Results>
    __device__ __forceinline__ void stream(Compute compute, Results &...results) {
        (results.fence(), ...);
        for (; column < end; column += SIDE, stages++)
            compute(shared.stages.await_value(stages));
        wgmma_wait();
        (results.fence(), ...);
        release_previous();
    }

    __device__ __forceinline__ void release_previous() {
        if (column > begin)
            shared.stages.release(stages - 1);
    }

    /* Adds the bias to q . k, and hides the scores of rows that do not meet. */
    __device__ __forceinline__ void finish_scores(Sums &scores, const Params &op,
                                                  const Stage &stage) {
        if (op.forward.bias) {
            const float *bias = &stage.bias[P::S::KEPT - 1 - item_row];
            EACH(n, SIDE / 8) EACH(e, 4) {
                scores[n][e] += bias[column_of(n, e) - row_of(0, e)];
            }
        }
        if (column >= whole_begin && column + SIDE <= whole_end)
            return;
        const Band band = item->band;
        EACH(half, 2) EACH(word, 2) {
            const int row = first + warp_row + row_of(0, 2 * half);
            const int own = column + 32 * word + column_of(0, 0);
            const uint32_t met =
                low_bits(band.end(row + 1) - own) & ~low_bits(row - band.back - own);
            EACH(n, 4) EACH(e, 2) {
                if (!(met >> (8 * n + e) & 1))
                    scores[4 * word + n][2 * half + e] = -INFINITY;
            }
        }
    }
};

/* The life of a computing warpgroup, in which compute(group) does the work of a kept tile. */
template <typename P, typename Compute> DEVICE_FN void run_group(P &shared, Compute compute) {
    const int number = warp_id() / GROUP_WARPS;
    Group<P> own = {shared, number, 16 * (warp_id() % GROUP_WARPS), (unsigned)number};
    for_each_item(shared, [&](const Item &item, int tiles, unsigned earlier) {
        own.column = uniform(item.begin);
        if (own.kept_count < earlier + tiles) {
            own.take(item, own.kept_count - earlier);
            own.skip_to(own.begin);
            compute(own);
            /* TMA's next copy must come after the results that went through the tile. */
            fence_async_proxy();
            shared.kept.release(own.kept_count);
            own.kept_count += P::S::GROUPS;
        }
        own.skip_to(uniform(item.end));
    });
}

/* The body of a kernel whose items do not depend on each other. */
template <typename P, typename Compute>
DEVICE_FN void run_pipeline(P &shared, const Params &op, Compute compute) {
    typedef typename P::S S;
    const int group = warp_id() / GROUP_WARPS, warp = warp_id() % GROUP_WARPS;
    if (threadIdx.x == 0)
        shared.init(0);
    __syncthreads();

    if (group == S::GROUPS) {
        give_registers<S::SUPPLYING_REGISTERS>();
        if (warp < LOADING_WARPS)
            load_items(shared, op, warp, [](const Item &, int) {});
        else
            hand_out_items(shared, op.forward);
    } else {
        take_registers<S::COMPUTING_REGISTERS>();
        run_group(shared, compute);
    }
}

static inline Params params_of(const Backward &op) {
    const Attention *f = &op.forward;
    Params params = {op};
    params.query_maps[Q] = sequences_map(f, f->q, f->q_stride);
    params.key_maps[K] = sequences_map(f, f->k, f->kv_stride);
    params.key_maps[V] = sequences_map(f, f->v, f->kv_stride);
    if (op.dout)
        params.query_maps[DOUT] = sequences_map(f, op.dout, out_stride(*f));
    params.threshold = dropout_threshold(f->dropout);
    params.score_factor = f->scale * LOG2_E;
    params.bias_factor = 1 / f->scale;
    params.v_factor = dropout_gain(f->dropout);
    params.qk_factor = f->scale * params.v_factor;
    return params;
}

template <template <typename> class Shared, typename S>
static void launch_groups(Device *device, const Backward &op) {
    typedef typename Shared<S>::Kept Kept;
    const Attention *f = &op.forward;
    const int64_t most_items =
        count_pairs(*f) * ceil_div(Kept::ARE_QUERIES ? f->longest_q : f->longest_k, S::KEPT);
    launch_tiled<Shared, S>(device, min64(most_items, device->gpu.sm_count), params_of(op));
}

template <template <typename> class Shared, int HEAD, int GROUPS>
static void launch(Device *device, const Backward &op) {
    if (op.forward.type == DTYPE_F16)
        launch_groups<Shared, Groups<__half, HEAD, GROUPS>>(device, op);
    else
        launch_groups<Shared, Groups<__nv_bfloat16, HEAD, GROUPS>>(device, op);
}

} // namespace hopper
