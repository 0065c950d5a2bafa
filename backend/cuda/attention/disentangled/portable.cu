/* Disentangled attention in plain fp32 arithmetic, for any type, head size, stride and GPU. */
#include "backend/cuda/attention/disentangled/disentangled.cuh"
#include "backend/cuda/attention/squares.cuh"

static_assert((int)SIDE == (int)TILE, "a step's scores are one square");

DEVICE_FN Rows x_rows(const void *array, const Attention &op, const Side &side,
                      const KeptTile &tile, int row) {
    return {array, x_index(op, side, tile, row), side.stride, tile.length - row};
}

DEVICE_FN Rows partner_rows(const Attention &op, const Side &side, const KeptTile &tile, int row) {
    return {side.partner, partner_index(op, side, tile, row), side.partner_stride,
            tile.length - row};
}

DEVICE_FN Rows chunk_rows(const Attention &op, const Side &side, int head, int ahead) {
    return {side.table, table_index(op, side, head, ahead), table_stride(op, side),
            side.table ? op.longest_k - ahead : 0, 1 - op.longest_k - ahead};
}

/* Adds both position terms to the products of the kept tile with the tile that starts at `other`.
 */
template <typename T>
DEVICE_FN void add_positions(float (&scores)[OWN][OWN], Squares &shared, const Sweep &sweep,
                             const KeptTile &tile, int other) {
    const Attention &op = sweep.forward;
#pragma unroll 1
    for (int turn = 0; turn < 4; turn++) {
        const bool of_kept = turn / 2, behind = turn % 2;
        const Side &side = of_kept ? sweep.kept : sweep.streamed;
        const int ahead = (of_kept ? other - tile.first : tile.first - other) - behind * SIDE;
        float products[OWN][OWN] = {};
        multiply_rows<T>(products, shared,
                         x_rows(side.x, op, side, tile, of_kept ? tile.first : other),
                         chunk_rows(op, side, tile.head, ahead), op.head_size);
        __syncthreads();
        EACH_OWN(i, j) {
            shared.left.at[own_row(i)][(own_row(i) + own_column(j)) % SIDE] = products[i][j];
        }
        __syncthreads();
        EACH_OWN(i, j) {
            const int row = of_kept ? own_row(i) : own_column(j);
            const int column = of_kept ? own_column(j) : own_row(i);
            if ((column < row) == behind)
                scores[i][j] += shared.left.at[row][column];
        }
    }
}

template <typename T>
static __global__ void __launch_bounds__(THREADS, 2)
    forward_kernel(const __grid_constant__ Sweep sweep, int tiles) {
    __shared__ Squares shared;
    attend_in_squares<T>(shared, sweep.forward, tiles,
                         [&](float(&scores)[OWN][OWN], const Pair &pair, int query, int key) {
                             const KeptTile tile = {pair.sequence, pair.head, pair.queries, query};
                             add_positions<T>(scores, shared, sweep, tile, key);
                         });
}

/* Takes the gradient of the products with the kept side's chunk at `ahead` on to dx and the share.
 * Under the diagonal it is from the step `now`, and elsewhere from the step `before`. */
template <typename T>
DEVICE_FN void finish_chunk(float (&dx)[OWN][OWN], Squares &shared, const Sweep &sweep,
                            const KeptTile &tile, int ahead, const float (&now)[OWN][OWN],
                            const float (&before)[OWN][OWN]) {
    const Attention &op = sweep.forward;
    const int slice = blockIdx.y * SIDE;
    float by_token[OWN][OWN], by_distance[OWN][OWN], sums[OWN][OWN] = {};
    __syncthreads();
    EACH_OWN(i, j) {
        const int row = own_row(i), column = own_column(j);
        shared.left.at[row][(column - row) & (SIDE - 1)] = column < row ? now[i][j] : before[i][j];
    }
    __syncthreads();
    EACH_OWN(i, j) {
        by_token[i][j] = shared.left.at[own_row(i)][own_column(j)];
        by_distance[i][j] = shared.left.at[own_column(j)][own_row(i)];
    }
    multiply_weights<T>(dx, shared, by_token, chunk_rows(op, sweep.kept, tile.head, ahead), slice,
                        op.head_size);
    multiply_weights<T>(sums, shared, by_distance,
                        x_rows(sweep.kept.x, op, sweep.kept, tile, tile.first), slice,
                        op.head_size);
    EACH(i, OWN) {
        float4 &to = share_square(sweep, ahead)[own_row(i) * GRID + own_column(0)];
        to = {to.x + sums[i][0], to.y + sums[i][1], to.z + sums[i][2], to.w + sums[i][3]};
    }
}

template <typename T>
DEVICE_FN void sweep_tile(Squares &shared, const Sweep &sweep, const KeptTile &tile) {
    const Attention &op = sweep.forward;
    const Side &kept = sweep.kept, &streamed = sweep.streamed;
    const Pair pair = find_pair(op, tile.sequence, tile.head);
    const int slice = blockIdx.y * SIDE, width = op.head_size;
    float dx[OWN][OWN] = {}, dv[OWN][OWN] = {}, before[OWN][OWN] = {};
    /* One more step than there are tiles finishes the last chunk. */
    for (int other = 0; other < tile.length + SIDE; other += SIDE) {
        float dscores[OWN][OWN] = {};
        if (other < tile.length) {
            const Rows x = x_rows(streamed.x, op, streamed, tile, other);
            const Rows partner = partner_rows(op, streamed, tile, other);
            float scores[OWN][OWN] = {};
            multiply_rows<T>(scores, shared, x_rows(kept.x, op, kept, tile, tile.first), x, width);
            add_positions<T>(scores, shared, sweep, tile, other);
            multiply_rows<T>(dscores, shared, partner_rows(op, kept, tile, tile.first), partner,
                             width);
            EACH_OWN(i, j) {
                const int row = tile.first + own_row(i), column = other + own_column(j);
                through_softmax(sweep, pair, kept.is_keys ? column : row,
                                kept.is_keys ? row : column, scores[i][j], dscores[i][j]);
            }
            if (kept.is_keys)
                multiply_weights<T>(dv, shared, scores, partner, slice, width);
            multiply_weights<T>(dx, shared, dscores, x, slice, width);
        }
        finish_chunk<T>(dx, shared, sweep, tile, other - SIDE - tile.first, dscores, before);
        memcpy(before, dscores, sizeof before);
    }
    const float gain = dropout_gain(op.dropout);
    store_square<T>(x_rows(kept.dx, op, kept, tile, tile.first), slice, width, dx, op.scale * gain);
    if (kept.is_keys)
        store_square<T>(x_rows(sweep.dv, op, kept, tile, tile.first), slice, width, dv, gain);
}

template <typename T>
static __global__ void __launch_bounds__(THREADS, 1)
    sweep_kernel(const __grid_constant__ Sweep sweep) {
    __shared__ Squares shared;
    for_each_dealt_tile(sweep, [&](const KeptTile &tile) { sweep_tile<T>(shared, sweep, tile); });
}

void disentangled_portable_forward(Device *device, const Sweep *sweep) {
    const Attention *op = &sweep->forward;
    const int tiles = count_tiles(op->longest_q);
    const cudaStream_t stream = compute_stream(device);
    WITH_TYPE(op->type, T,
              forward_kernel<T><<<grid_of(op, tiles), THREADS, 0, stream>>>(*sweep, tiles));
    CUDA_CHECK_LAUNCH();
}

void disentangled_portable_sweep(Device *device, Sweep *sweep) {
    const Attention *op = &sweep->forward;
    const int slices = count_tiles(op->head_size);
    disentangled_deal(device, sweep, device->gpu.sm_count / slices);
    const dim3 grid(op->heads * sweep->parts, slices);
    WITH_TYPE(op->type, T, sweep_kernel<T><<<grid, THREADS, 0, compute_stream(device)>>>(*sweep));
    CUDA_CHECK_LAUNCH();
}
