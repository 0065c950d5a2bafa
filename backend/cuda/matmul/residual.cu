/* c = residual + dropout(a b) in fp32, for Hopper: the last matmul of a branch, with the addition
 * to the residual stream. The product never goes to memory, and the residual is on its way while
 * the tensor cores finish the tile. */
#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/matmul/ring.cuh"

namespace {

enum {
    /* A warp's 16 rows leave in strips that are one cache line wide. A lane takes QUAD columns in
     * each of LANE_ROWS rows. */
    STRIP = 32,
    QUAD = 4,
    ROW_STEP = WARP / (STRIP / QUAD),
    LANE_ROWS = 16 / ROW_STEP,
    STRIPS_AHEAD = 2, /* of the residual, in registers */
};

typedef TileShape<2, 256> Wide;
typedef TileShape<2, 128> Narrow;

template <typename S, Inner B_INNER> struct Shared {
    StageRing<S, ALONG_ROWS, B_INNER> ring;
    /* The padding spreads a column over the banks. */
    alignas(16) float strips[S::MULTIPLYING_WARPS][16][STRIP + 8];
};

struct Work {
    TiledMatmul matmul;
    const float *residual;
    float *c;
    Dropout dropout;
    uint32_t threshold; /* the host works these two out, as parameters take no registers */
    float gain;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename Visit> DEVICE_FN void each_tile(const TiledMatmul &op, Visit visit) {
    const int pairs = op.pairs_down * op.tiles_across;
    for (int pair = blockIdx.x / PAIR; pair < pairs; pair += gridDim.x / PAIR)
        visit(tile_of(op, pair));
}

/* Brings the residual of a warp's 16 rows to L2, two rows beside each of the tile's last stages, so
 * that it does not hold up the operands. */
template <int N> DEVICE_FN void prefetch_rows(const Work &work, int top, int left, int k) {
    const TiledMatmul &op = work.matmul;
    const unsigned turn = (op.k - k) / TILE_K - 3;
    const int row = top + 2 * turn + lane_id();
    if (turn < 8 && lane_id() < 2 && row < op.m)
        prefetch_to_l2(work.residual + (int64_t)row * op.n + left, sizeof(float) * N);
}

/* Stores a warp's 16 rows of the tile, which start at (top, left) of c. Lane r has the dropout
 * `word` of row r. */
template <bool DROPS, int N>
DEVICE_FN void store_rows(const Work &work, int top, int left, uint32_t word,
                          const WideSums<N> &sums, float (&room)[16][STRIP + 8]) {
    constexpr int STRIPS = N / STRIP;
    const TiledMatmul &op = work.matmul;
    const int down = lane_id() / (STRIP / QUAD), across = lane_id() % (STRIP / QUAD) * QUAD;
    int64_t starts[LANE_ROWS]; /* a row past the end reads the last one, and stores nothing */
    uint32_t words[LANE_ROWS];
    EACH(r, LANE_ROWS) {
        starts[r] = (int64_t)min(top + down + r * ROW_STEP, op.m - 1) * op.n + left + across;
        words[r] = __shfl_sync(ALL_LANES, word, down + r * ROW_STEP);
    }
    Floats<QUAD> residuals[STRIPS][LANE_ROWS];
    const auto load = [&](int strip) {
        EACH(r, LANE_ROWS) {
            residuals[strip][r] = load_pack<float, QUAD>(work.residual + starts[r], strip * STRIP);
        }
    };
    EACH(strip, STRIPS_AHEAD) {
        load(strip);
    }

    EACH(strip, STRIPS) {
        EACH(n, STRIP / 8) EACH(half, 2) {
            const float *pair = &sums[strip * STRIP / 8 + n][2 * half];
            store_pack(room[row_of(0, 2 * half)], column_of(n, 0), Floats<2>{pair[0], pair[1]});
        }
        if (strip + STRIPS_AHEAD < STRIPS)
            load(strip + STRIPS_AHEAD);
        __syncwarp();
        Floats<QUAD> x[LANE_ROWS];
        EACH(r, LANE_ROWS) {
            x[r] = load_pack<float, QUAD>(room[down + r * ROW_STEP], across) * op.scale;
        }
        __syncwarp();
        if (DROPS)
            EACH(i, QUAD) {
                const uint32_t column = dropout_column(left + across + strip * STRIP + i);
                EACH(r, LANE_ROWS) {
                    const bool kept = dropout_keeps(words[r], column, work.threshold);
                    x[r].at[i] = kept ? __fmul_rn(x[r].at[i], work.gain) : 0;
                }
            }
        EACH(r, LANE_ROWS) {
            store_if<float>(top + down + r * ROW_STEP < op.m, work.c + starts[r], strip * STRIP,
                            residuals[strip][r] + x[r]);
        }
    }
}

template <typename T, bool DROPS, typename S, Inner B_INNER>
DEVICE_FN void multiply_tiles(Shared<S, B_INNER> &shared, const Work &work, int warp) {
    typename decltype(shared.ring)::Cursor at = {};
    WideSums<S::N> sums = {};
    each_tile(work.matmul, [&](TilePlace tile) {
        const int top = tile.down * S::M + 16 * warp, left = tile.across * S::N;
        const uint32_t words = DROPS ? row_words<16>(work.dropout, top, 1, work.matmul.m) : 0;
        shared.ring.template multiply<T>(at, work.matmul, warp, sums,
                                         [&](int k) { prefetch_rows<S::N>(work, top, left, k); });
        store_rows<DROPS, S::N>(work, top, left, words, sums, shared.strips[warp]);
    });
}

#endif

template <typename T, typename S, Inner B_INNER, bool DROPS>
__global__ void IN_LEAN_PAIRS(S::THREADS, 160)
    residual_matmul_kernel(const __grid_constant__ Work work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    auto &shared = dynamic_shared<Shared<S, B_INNER>>();
    shared.ring.init(0);
    await_previous_kernel(false);

    const int warp = uniform_warp_id();
    if (warp < S::MULTIPLYING_WARPS) {
        take_registers<224>();
        multiply_tiles<T, DROPS>(shared, work, warp);
    } else {
        give_registers<32>();
        if (warp == S::MULTIPLYING_WARPS && elect_one()) {
            typename decltype(shared.ring)::Cursor at = {};
            each_tile(work.matmul,
                      [&](TilePlace tile) { shared.ring.load(at, work.matmul, tile); });
            admit_next_kernel();
            await_twin(shared.ring.empty, at);
        }
    }
#endif
}

template <typename S, Inner B_INNER, bool DROPS>
void launch(Device *device, DType type, const Work &work) {
    const int pairs = work.matmul.pairs_down * work.matmul.tiles_across;
    WITH_16_BITS(type, T,
                 launch_pairs(device, residual_matmul_kernel<T, S, B_INNER, DROPS>, pairs,
                              S::THREADS, sizeof(Shared<S, B_INNER>), work));
}

template <typename S> void launch(Device *device, const Matmul &op, Dropout dropout) {
    const Work work = {tiled_matmul<S>(op),
                       op.residual ? op.residual : (const float *)op.c,
                       (float *)op.c,
                       dropout,
                       dropout_threshold(dropout),
                       dropout_gain(dropout)};
    if (dropout.rate > 0)
        launch<S, ALONG_ROWS, true>(device, op.type, work);
    else if (op.b_transposed)
        launch<S, ALONG_ROWS, false>(device, op.type, work);
    else
        launch<S, DOWN_COLUMNS, false>(device, op.type, work);
}

/* For each step along k, as the tiles finish in waves. */
template <typename S> double cycles_with(const GpuInfo &gpu, const Matmul &op) {
    return ceil_div(S::pairs_down(op) * S::tiles_across(op), gpu.sm_count / PAIR) *
           S::cycles_for_each_k();
}

bool suits(const GpuInfo &gpu, const Matmul &op) {
    return gpu.has_wgmma && gpu.sm_count >= PAIR && dtype_size(op.type) == 2 &&
           op.out_type == DTYPE_F32 && op.add && !op.bias && !op.low_rank.rank &&
           !op.a_transposed && op.c_stride == op.n && op.n % Wide::N == 0 &&
           (op.a_stride | op.b_stride) % PACK == 0 &&
           all_pack_aligned(op.a, op.b, op.c, op.residual) && has_elements(op.m, op.n) &&
           has_elements(op.m, op.k);
}

} // namespace

bool cuda_matmul_residual(Device *device, const Matmul *args, Dropout dropout) {
    const GpuInfo &gpu = device->gpu;
    const Matmul op = matmul_with_strides(*args);
    if (!suits(gpu, op) || (dropout.rate > 0 && !op.b_transposed))
        return false;

    /* cuBLASLt has more shapes of tile, which is worth more than the fusion if ours leave many SMs
     * idle. A GPU of one pair of SMs exists only in tests, which must reach the kernel. */
    const double wide = cycles_with<Wide>(gpu, op), narrow = cycles_with<Narrow>(gpu, op);
    const double busy =
        Wide::cycles_for_each_k() * op.m * op.n / (Wide::M * Wide::N * gpu.sm_count);
    if (fmin(wide, narrow) > 1.25 * busy && gpu.sm_count > PAIR)
        return false;
    if (wide <= narrow)
        launch<Wide>(device, op, dropout);
    else
        launch<Narrow>(device, op, dropout);
    return true;
}
