/* Our own matmul for Hopper, for the epilogues and the low-rank term that cuBLASLt lacks.
 *
 * Its tiles are 128 x 256, and its blocks work as in pairs.cuh. Their warps have three roles, and
 * hand work on through barriers:
 *
 *     one thread loads a and b with TMA, through a ring of three stages;
 *     two warpgroups multiply with wgmma, and leave the tile in shared memory;
 *     seven warps run the epilogue on that tile.
 *
 * 8-bit operands take the same way. Their sums stay on the tensor cores, which keep 13 bits of
 * them, as there are no registers for a second sum in fp32. So they come here only when k is the
 * model's width, where that error is far below their own rounding. */
#include <type_traits>

#include "backend/cuda/matmul/epilogues.cuh"
#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/matmul/pairs.cuh"

enum {
    STAGES = 3,
    LOADING_WARP = EPILOGUE_WARPS,
    MULTIPLYING_WARPS = 2 * GROUP_WARPS,
    THREADS = (LOADING_WARP + 1 + MULTIPLYING_WARPS) * WARP,
    MULTIPLYING_REGISTERS = 160,
    BAND = 16,
};

struct Stage {
    Box a[TILE_M / BOX_WIDTH], b[2][HALF_N / BOX_WIDTH];
};

struct Shared {
    Stage stages[STAGES];
    ResultTile result;
    Barrier stage_full[STAGES], stage_empty[STAGES], result_full, result_empty;
};

/* One a b of the sum. */
struct Term {
    CUtensorMap a, b;
    int k;
};

struct Work {
    Term full_rank, low_rank;
    int pairs_down, tiles_across;
    int tile_step, half_step; /* columns of b from one tile to the next, and between its halves */
    float scale;
};

/* The type to which a product of such operands is rounded. */
template <typename T> using ResultOf = std::conditional_t<sizeof(T) == 1, __half, T>;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* Calls `visit(top, left, number)` for each of the block's tiles. */
template <typename Visit> DEVICE_FN void each_tile(const Work &work, Visit visit) {
    const int count = work.pairs_down * work.tiles_across;
    for (int at = blockIdx.x / PAIR, number = 0; at < count; at += gridDim.x / PAIR, number++) {
        const TilePlace tile = tile_in_band<BAND>(at, work.pairs_down, work.tiles_across);
        visit(tile.down * TILE_M, tile.across * work.tile_step, number);
    }
}

typedef RingCursor<STAGES> Cursor;

/* ---- Loading ---- */

template <Inner B_INNER>
DEVICE_FN void load_term(Shared &shared, Cursor &at, const Term &term, int top, int half_left) {
    for (int k = 0; k < term.k; k += TILE_K, at.advance()) {
        Stage &stage = shared.stages[at.stage];
        Barrier &full = shared.stage_full[at.stage];
        shared.stage_empty[at.stage].await(at.lap - 1);
        full.arrive_expecting(sizeof stage);
        tma_load(stage.a, term.a, top, k, full);
        EACH(box, HALF_N / BOX_WIDTH) {
            const int n = half_left + box * BOX_WIDTH;
            tma_multicast<PAIR>(stage.b[blockIdx.x % PAIR][box], term.b,
                                B_INNER == ALONG_ROWS ? n : k, B_INNER == ALONG_ROWS ? k : n, full);
        }
    }
}

template <Inner B_INNER> DEVICE_FN void load_tiles(Shared &shared, const Work &work) {
    Cursor at = {};
    each_tile(work, [&](int top, int left, int) {
        const int half_left = left + blockIdx.x % PAIR * work.half_step;
        load_term<B_INNER>(shared, at, work.full_rank, top, half_left);
        load_term<B_INNER>(shared, at, work.low_rank, top, half_left);
    });
    admit_next_kernel();
    await_twin(shared.stage_empty, at);
}

/* ---- Multiplying ---- */

typedef WideSums<HALF_N> TileSums[2];

/* Multiplies the first `DEPTH` of a stage. While one warpgroup waits, the other has the tensor
 * cores. A wgmma of the tile's whole width would not compile for a block this large. */
template <typename T, Inner B_INNER, int DEPTH>
DEVICE_FN void multiply_stage(Shared &shared, Cursor &at, TileSums &sums, int group, bool add) {
    const Stage &stage = shared.stages[at.stage];
    shared.stage_full[at.stage].await(at.lap);
    wgmma_begin();
    EACH(k, DEPTH / 16) EACH(half, 2) {
        wide_wgmma<T, ALONG_ROWS, B_INNER>(sums[half],
                                           describe_boxes<ALONG_ROWS>(&stage.a[group], k),
                                           describe_boxes<B_INNER>(stage.b[half], k), add || k > 0);
    }
    wgmma_finish(sums);
    if (lane_id() < PAIR)
        shared.stage_empty[at.stage].arrive_in(lane_id());
    at.advance();
}

template <typename T, Inner B_INNER>
DEVICE_FN void multiply_tiles(Shared &shared, const Work &work) {
    const int warp = uniform_warp_id() - (LOADING_WARP + 1);
    const int group = warp / GROUP_WARPS;
    Cursor at = {};
    TileSums sums = {};
    each_tile(work, [&](int, int, int number) {
        for (int k = 0; k < work.full_rank.k; k += TILE_K)
            multiply_stage<T, B_INNER, TILE_K>(shared, at, sums, group, k > 0);
        for (int k = 0; k < work.low_rank.k; k += TILE_K) {
            if (work.low_rank.k - k <= 16) /* the rest of the stage is zeros */
                multiply_stage<T, B_INNER, 16>(shared, at, sums, group, true);
            else
                multiply_stage<T, B_INNER, TILE_K>(shared, at, sums, group, true);
        }
        shared.result_empty.await(number - 1);
        EACH(half, 2) {
            stash_sums<ResultOf<T>, HALF_N>(
                &shared.result.tile[16 * warp + lane_id() % 16][half * HALF_N], sums[half],
                work.scale);
        }
        shared.result_full.arrive();
    });
}

/* ---- The kernel ---- */

template <typename Epilogue>
DEVICE_FN void finish_tiles(Shared &shared, const Work &work, const Epilogue &epilogue) {
    each_tile(work, [&](int top, int left, int number) {
        epilogue.prefetch(shared.result, top, left);
        shared.result_full.await(number);
        epilogue.run(shared.result, top, left);
        shared.result_empty.arrive();
    });
}

#endif

template <typename T, Inner B_INNER, typename Epilogue>
static __global__ void IN_LEAN_PAIRS(THREADS, (MULTIPLYING_REGISTERS + Epilogue::REGISTERS) / 2)
    matmul_kernel(const __grid_constant__ Work work, const __grid_constant__ Epilogue epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    Shared &shared = dynamic_shared<Shared>();
    if (threadIdx.x == 0) {
        EACH(stage, STAGES) {
            shared.stage_full[stage].init(1);
            shared.stage_empty[stage].init(PAIR * MULTIPLYING_WARPS);
        }
        shared.result_full.init(MULTIPLYING_WARPS * WARP);
        shared.result_empty.init(EPILOGUE_WARPS * WARP);
    }
    publish_barriers();
    await_previous_kernel(false);

    /* The warps that hold the sums take registers from the others. */
    const int warp = uniform_warp_id();
    if (warp > LOADING_WARP) {
        take_registers<MULTIPLYING_REGISTERS>();
        multiply_tiles<T, B_INNER>(shared, work);
    } else {
        give_registers<Epilogue::REGISTERS>();
        if (warp < EPILOGUE_WARPS)
            finish_tiles(shared, work, epilogue);
        else if (threadIdx.x == LOADING_WARP * WARP)
            load_tiles<B_INNER>(shared, work);
    }
#endif
}

/* Two 8-bit elements are loaded as one of 16 bits. */
static Term term_of(Matmul op) {
    if (dtype_size(op.type) == 1)
        op.k /= 2, op.a_stride /= 2, op.b_stride /= 2;
    const int64_t b_rows = op.b_transposed ? op.n : op.k, b_width = op.b_transposed ? op.k : op.n;
    if (op.k == 0)
        return {};
    return {tensor_map(op.a, op.m, op.k, op.a_stride ? op.a_stride : op.k, TILE_M),
            tensor_map(op.b, b_rows, b_width, op.b_stride ? op.b_stride : b_width, BOX_WIDTH),
            (int)op.k};
}

template <typename T, Inner B_INNER, typename Epilogue>
static void launch(Device *device, const Matmul &op, const Epilogue &epilogue) {
    constexpr bool HALVES = Epilogue::PAIRS_HALVES;
    const Work work = {term_of(op),
                       term_of(matmul_of_low_rank(op)),
                       (int)ceil_div(op.m, PAIR * TILE_M),
                       (int)ceil_div(op.n, TILE_N),
                       HALVES ? HALF_N : TILE_N,
                       HALVES ? (int)op.n / 2 : HALF_N,
                       op.scale};
    launch_pairs(device, matmul_kernel<T, B_INNER, Epilogue>, work.pairs_down * work.tiles_across,
                 THREADS, sizeof(Shared), work, epilogue);
}

/* The share of the SMs' time that the tiles take up, as they finish in waves. */
static double occupancy(const GpuInfo *gpu, const Matmul *op) {
    const int64_t pairs = ceil_div(op->m, PAIR * TILE_M) * ceil_div(op->n, TILE_N);
    return (double)op->m * op->n / (PAIR * TILE_M * TILE_N) / round_up(pairs, gpu->sm_count / PAIR);
}

/* cuBLASLt can choose smaller tiles, which pays for a pass after it when ours leave SMs idle. */
static bool suits(Device *device, const Matmul *op) {
    const GpuInfo *gpu = &device->gpu;
    const int64_t widths =
        op->n | op->k | op->low_rank.rank | op->a_stride | op->b_stride | op->c_stride;
    return gpu->has_wgmma && gpu->sm_count >= PAIR && dtype_size(op->type) <= 2 &&
           op->out_type == matmul_bias_type(op->type) && !op->a_transposed && op->k > 0 &&
           widths % PACK == 0 &&
           all_pack_aligned(op->a, op->b, op->c, op->bias, op->low_rank.a, op->low_rank.b) &&
           has_elements(op->m, op->n) && (gpu->sm_count == PAIR || occupancy(gpu, op) > 0.7);
}

bool matmul_hopper(Device *device, const Matmul *args) {
    Matmul op = *args;
    op.c_stride = op.c_stride ? op.c_stride : op.n;
    if (!suits(device, &op) || dtype_size(op.type) == 1)
        return false;
    if (op.b_transposed)
        WITH_16_BITS(op.type, T, launch<T, ALONG_ROWS>(device, op, StoreEpilogue<T>{op}));
    else
        WITH_16_BITS(op.type, T, launch<T, DOWN_COLUMNS>(device, op, StoreEpilogue<T>{op}));
    return true;
}

bool cuda_matmul_rotary(Device *device, const Matmul *args, const Rotary *rotary) {
    const Matmul op = matmul_with_strides(*args);
    const bool whole_tiles = rotary->head_size == RotaryEpilogue<__half>::HEAD_SIZE &&
                             rotary->heads * rotary->head_size % TILE_N == 0;
    if (!suits(device, &op) || !op.b_transposed || op.type == DTYPE_E5M2 || op.bias || op.add ||
        !whole_tiles)
        return false;
    if (op.type == DTYPE_E4M3)
        launch<__nv_fp8_e4m3, ALONG_ROWS>(device, op, RotaryEpilogue<__half>{op, *rotary});
    else
        WITH_16_BITS(op.type, T, launch<T, ALONG_ROWS>(device, op, RotaryEpilogue<T>{op, *rotary}));
    return true;
}

/* Calls `use` with the activation's form, if it has one, and returns whether that had a kernel. */
template <typename Use>
static bool with_form(Device *device, const Matmul *op, const Activation *activation, Use use) {
    /* An activation's operands are dense, and it adds its own bias. */
    if (!suits(device, op) || op->bias || op->add || op->c_stride || activation->width % PACK ||
        !all_pack_aligned(activation->x, activation->bias))
        return false;
    const auto attempt = [&](auto form) { return form.matches(*activation) && use(form); };
    return attempt(Gelu()) || attempt(GatedGelu()) || attempt(ReluWithDropout()) ||
           attempt(GatedTanhGeluWithDropout());
}

/* Of the mixtures of 8 and 16 bits, those of the usual models have kernels. A biased form is
 * BERT's, where the next layer has 8 bits too. After the other forms it has 16. */
template <typename Form>
static bool launch_activation(Device *device, const Matmul &op, const Activation &activation) {
    if (dtype_size(op.type) == 2 && activation.y)
        WITH_16_BITS(op.type, T,
                     launch<T, ALONG_ROWS>(device, op, ActivationEpilogue<T, Form>{activation}));
    else if (op.type == DTYPE_E4M3 && !activation.y == Form::BIASED)
        launch<__nv_fp8_e4m3, ALONG_ROWS>(
            device, op, ActivationEpilogue<__half, Form, Form::BIASED>{activation});
    else
        return false;
    return true;
}

template <typename Form>
static bool launch_activation_backward(Device *device, const Matmul &op,
                                       const ActivationBackward &back, float *partials) {
    typedef std::conditional_t<Form::BIASED, __nv_fp8_e5m2, __half> BeforeCopies;
    if (dtype_size(op.type) == 2 && back.dx)
        WITH_16_BITS(op.type, T,
                     launch<T, DOWN_COLUMNS>(device, op,
                                             ActivationBackwardEpilogue<T, Form>{back, partials}));
    else if (op.type == (Form::BIASED ? DTYPE_E5M2 : DTYPE_F16) && !back.dx)
        launch<BeforeCopies, Form::BIASED ? ALONG_ROWS : DOWN_COLUMNS>(
            device, op, ActivationBackwardEpilogue<__half, Form, true>{back, partials});
    else
        return false;
    return true;
}

bool cuda_matmul_activation(Device *device, const Matmul *op, const Activation *activation) {
    return op->b_transposed && pack_aligned(activation->y) &&
           with_form(device, op, activation, [&](auto form) {
               return launch_activation<decltype(form)>(device, *op, *activation);
           });
}

bool cuda_matmul_activation_backward(Device *device, const Matmul *op,
                                     const ActivationBackward *back) {
    const int64_t parts = back->dbias ? ceil_div(op->m, TILE_M) : 0;
    const bool parts_fit =
        parts * op->n * (int64_t)sizeof(float) <= device_workspace_bytes(DEVICE_CUDA);
    const bool launched = op->b_transposed == (dtype_size(op->type) == 1) &&
                          pack_aligned(back->dx) && parts_fit &&
                          (back->forward.bias || !back->dbias) &&
                          with_form(device, op, &back->forward, [&](auto form) {
                              return launch_activation_backward<decltype(form)>(
                                  device, *op, *back, partials_for(device, 1, parts, op->n));
                          });
    if (launched)
        add_partials(device, {op->out_type, op->n, {back->dbias}}, parts);
    return launched;
}
