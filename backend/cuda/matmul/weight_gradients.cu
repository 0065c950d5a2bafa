/* Several layers' weight and bias gradients in one kernel, for Hopper.
 *
 * One weight alone seldom has as many large tiles as the GPU has SMs. Together they do, so no tile
 * need be made small and no sum split. The main loop is that of ring.cuh, with dy as a and x as b.
 * Three spare warps add up the columns of dy while it is in shared memory, for the bias. */
#include <algorithm>

#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/matmul/ring.cuh"

namespace {

enum { SUMMING_WARPS = GROUP_WARPS - 1 };

template <typename S> struct Shared {
    StageRing<S, DOWN_COLUMNS, DOWN_COLUMNS> ring;
    /* A warp's rows pass through here, to be stored in whole lines. The padding spreads a column
     * over the banks. */
    alignas(16) uint16_t leaving[S::MULTIPLYING_WARPS][16][BOX_WIDTH + PACK];
};

template <typename S> using Cursor = typename decltype(Shared<S>::ring)::Cursor;

struct Layer : TiledMatmul {
    void *dweight, *dbias;
    int stride;     /* of dweight */
    int first_pair; /* of the pairs of tiles of all layers */
};

struct Work {
    Layer layers[MOST_WEIGHT_GRADIENTS];
    int layer_count, pairs;
    bool has_bias;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Calls `visit(layer, place)` for each of the block's tiles. */
template <typename Visit> DEVICE_FN void each_tile(const Work &work, Visit visit) {
    for (int pair = blockIdx.x / PAIR, index = 0; pair < work.pairs; pair += gridDim.x / PAIR) {
        while (index + 1 < work.layer_count && pair >= work.layers[index + 1].first_pair)
            index++;
        const Layer &layer = work.layers[index];
        visit(layer, tile_of(layer, pair - layer.first_pair));
    }
}

template <typename S> DEVICE_FN void load_tiles(Shared<S> &shared, const Work &work) {
    Cursor<S> at = {};
    each_tile(work, [&](const Layer &layer, TilePlace tile) { shared.ring.load(at, layer, tile); });
    await_twin(shared.ring.empty, at);
}

/* Stores the warp's 16 rows of the tile, which start at (top, left) of the weight. */
template <typename T, int N>
DEVICE_FN void store_rows(const Layer &layer, int top, int left, const WideSums<N> &sums,
                          uint16_t (&leaving)[16][BOX_WIDTH + PACK]) {
    constexpr int PACKS = BOX_WIDTH / PACK, ROWS_AT_ONCE = WARP / PACKS;
    const int column = lane_id() % PACKS * PACK;
    EACH(box, N / BOX_WIDTH) {
        stash_sums<T, BOX_WIDTH>(&leaving[lane_id() % 16][0], &sums[box * PACKS], layer.scale);
        __syncwarp();
        EACH(i, 16 / ROWS_AT_ONCE) {
            const int row = i * ROWS_AT_ONCE + lane_id() / PACKS;
            const int m = top + row, n = left + box * BOX_WIDTH + column;
            store_if(m < layer.m && n < layer.n, layer.dweight, (int64_t)m * layer.stride + n,
                     load_if<T, PACK>(true, leaving[row], column));
        }
        __syncwarp();
    }
}

template <typename T, typename S>
DEVICE_FN void multiply_tiles(Shared<S> &shared, const Work &work, int warp) {
    Cursor<S> at = {};
    WideSums<S::N> sums = {};
    each_tile(work, [&](const Layer &layer, TilePlace tile) {
        shared.ring.template multiply<T>(at, layer, warp, sums, [](int) {});
        store_rows<T, S::N>(layer, tile.down * S::M + 16 * warp, tile.across * S::N, sums,
                            shared.leaving[warp]);
    });
}

/* Every tile of a row of tiles sees the same columns of dy. All their warps take its packs in turn,
 * so that no block falls behind the others. */
template <typename T, typename S>
DEVICE_FN void sum_columns(Shared<S> &shared, const Work &work, int warp) {
    constexpr int PACKS = S::M / PACK, IN_BOX = BOX_WIDTH / PACK;
    constexpr int MOST_OWN = (PACKS + SUMMING_WARPS - 1) / SUMMING_WARPS;
    Cursor<S> at = {};
    each_tile(work, [&](const Layer &layer, TilePlace tile) {
        const int first = layer.dbias ? warp * layer.tiles_across + tile.across : PACKS;
        const int step = SUMMING_WARPS * layer.tiles_across;
        Floats<PACK> sums[MOST_OWN] = {};
        for (int k = 0; k < layer.k; k += TILE_K, at.advance()) {
            shared.ring.full[at.stage].await(at.lap);
            EACH(i, MOST_OWN) {
                const int pack = first + i * step;
                if (pack >= PACKS)
                    break;
                const Box &box = shared.ring.stages[at.stage].a[pack / IN_BOX];
                const int swizzled = (pack ^ lane_id()) % IN_BOX * PACK;
                EACH(half, TILE_K / WARP) {
                    const uint16_t *row = box[half * WARP + lane_id()];
                    sums[i] = sums[i] + widen(load_if<T, PACK>(true, row, swizzled));
                }
            }
            __syncwarp();
            if (lane_id() == 0)
                shared.ring.empty[at.stage].arrive();
        }
        EACH(i, MOST_OWN) {
            const int pack = first + i * step, column = tile.down * S::M + pack * PACK;
            if (pack >= PACKS || column >= layer.m)
                break;
            EACH(e, PACK) {
                sums[i].at[e] = warp_sum(sums[i].at[e]);
            }
            store_if<T>(lane_id() == 0, layer.dbias, column, sums[i]);
        }
    });
}

#endif

template <typename T, typename S>
__global__ void IN_PAIRS(S::THREADS) weight_gradients_kernel(const __grid_constant__ Work work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    auto &shared = dynamic_shared<Shared<S>>();
    shared.ring.init(work.has_bias ? SUMMING_WARPS : 0);
    await_previous_kernel();

    const int warp = uniform_warp_id();
    if (warp < S::MULTIPLYING_WARPS)
        multiply_tiles<T>(shared, work, warp);
    else if (warp > S::MULTIPLYING_WARPS && work.has_bias)
        sum_columns<T>(shared, work, warp - S::MULTIPLYING_WARPS - 1);
    else if (warp == S::MULTIPLYING_WARPS && elect_one())
        load_tiles(shared, work);
#endif
}

template <typename S> int pairs_of(const Matmul &op) {
    return S::pairs_down(op) * S::tiles_across(op);
}

template <typename T, typename S> void launch(Device *device, const WeightGradients &all) {
    Work work = {.layer_count = all.count};
    for (int i = 0; i < all.count; i++) {
        const Matmul &op = all.of[i].matmul;
        work.layers[i] = {tiled_matmul<S>(op), op.c, all.of[i].dbias, (int)op.c_stride, work.pairs};
        work.pairs += pairs_of<S>(op);
        work.has_bias |= all.of[i].dbias != NULL;
    }
    launch_pairs(device, weight_gradients_kernel<T, S>, work.pairs, S::THREADS, sizeof(Shared<S>),
                 work);
}

/* ---- Choosing a shape of tile, by estimates in an SM's clock cycles ---- */

enum { LAUNCH_CYCLES = 7000, GPU_BYTES_A_CYCLE = 1500 };

/* The first pair of blocks has the most work, as the longest tiles come first. */
template <typename S> double cycles_with(const GpuInfo &gpu, const WeightGradients &all) {
    const int64_t at_once = gpu.sm_count / PAIR;
    int64_t pairs = 0, depth = 0;
    for (int i = 0; i < all.count; i++) {
        const Matmul &op = all.of[i].matmul;
        const int64_t waves_before = ceil_div(pairs, at_once);
        pairs += pairs_of<S>(op);
        /* Storing a tile takes about as long as one more stage. */
        depth += (ceil_div(pairs, at_once) - waves_before) * (round_up(op.k, TILE_K) + TILE_K);
    }
    return LAUNCH_CYCLES + depth * S::cycles_for_each_k();
}

/* cuBLASLt keeps the SMs busy by splitting the sums, but each op is a launch of its own. */
double cycles_apart(const GpuInfo &gpu, const WeightGradients &all) {
    constexpr double LOADING = 1.7; /* fitted on BERT-base's shapes */
    double cycles = 0;
    for (int i = 0; i < all.count; i++) {
        const Matmul &op = all.of[i].matmul;
        cycles += LAUNCH_CYCLES + LOADING * op.m * op.n * op.k / PRODUCTS_A_CYCLE / gpu.sm_count;
        if (all.of[i].dbias)
            cycles += LAUNCH_CYCLES + 2.0 * op.k * op.m / GPU_BYTES_A_CYCLE;
    }
    return cycles;
}

bool suits(const WeightGradient &gradient, DType type) {
    const Matmul &op = gradient.matmul;
    return op.type == type && op.out_type == type && dtype_size(type) == 2 && !op.add &&
           (op.m | op.n | op.a_stride | op.b_stride | op.c_stride) % PACK == 0 &&
           all_pack_aligned(op.a, op.b, op.c, gradient.dbias) && has_elements(op.k, op.m) &&
           has_elements(op.k, op.n);
}

/* Calls `use` with each shape of tile. The second and third suit widths such as 768. */
template <typename Use> void each_shape(Use use) {
    use(TileShape<2, 256>());
    use(TileShape<3, 192>());
    use(TileShape<2, 192>());
    use(TileShape<2, 128>());
}

} // namespace

bool cuda_weight_gradients(Device *device, const WeightGradients *gradients) {
    const GpuInfo &gpu = device->gpu;
    const DType type = gradients->of[0].matmul.type;
    if (!gpu.has_wgmma || gpu.sm_count < PAIR)
        return false;
    WeightGradients all = *gradients;
    for (int i = 0; i < all.count; i++) {
        all.of[i].matmul = matmul_with_strides(all.of[i].matmul);
        if (!suits(all.of[i], type))
            return false;
    }
    std::stable_sort(all.of, all.of + all.count,
                     [](const auto &a, const auto &b) { return a.matmul.k > b.matmul.k; });

    /* A GPU of one pair of SMs exists only in tests, which must reach the kernel. */
    double fewest = gpu.sm_count == PAIR ? INFINITY : cycles_apart(gpu, all);
    void (*best)(Device *, const WeightGradients &) = NULL;
    each_shape([&](auto shape) {
        typedef decltype(shape) S;
        if (const double cycles = cycles_with<S>(gpu, all); cycles < fewest) {
            fewest = cycles;
            WITH_16_BITS(type, T, best = launch<T, S>);
        }
    });
    if (best)
        best(device, all);
    return best != NULL;
}
