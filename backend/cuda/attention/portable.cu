/* Attention in plain fp32 arithmetic, for any type, head size, stride and GPU. */
#include "backend/cuda/attention/squares.cuh"

template <typename T>
static __global__ void __launch_bounds__(THREADS, 2) portable_forward(Attention op, int tiles) {
    __shared__ Squares shared;
    attend_in_squares<T>(shared, op, tiles, [](float(&)[OWN][OWN], const Pair &, int, int) {});
}

template <typename T>
static __global__ void __launch_bounds__(THREADS, 1) portable_dq(Backward op, int tiles) {
    __shared__ Squares shared;
    const Attention &f = op.forward;
    const Pair pair = pair_of_block(f, tiles);
    const int query = blockIdx.x % tiles * SIDE, slice = blockIdx.y * SIDE, width = f.head_size;
    if (query >= pair.queries)
        return;
    float dq[OWN][OWN] = {};
    for (int key = first_key_seen(pair, query); key < keys_seen(pair, query + SIDE); key += SIDE) {
        const Rows k = kv_rows(f.k, f, pair, key), v = kv_rows(f.v, f, pair, key);
        float scores[OWN][OWN] = {}, dscores[OWN][OWN] = {};
        multiply_rows<T>(scores, shared, q_rows(f.q, f, pair, query), k, width);
        multiply_rows<T>(dscores, shared, out_rows(op.dout, f, pair, query), v, width);
        EACH_OWN(i, j) {
            through_softmax(op, pair, query + own_row(i), key + own_column(j), scores[i][j],
                            dscores[i][j]);
        }
        multiply_weights<T>(dq, shared, dscores, k, slice, width);
    }
    store_square<T>(q_rows(op.dq, f, pair, query), slice, width, dq,
                    f.scale * dropout_gain(f.dropout));
}

/* Adds the diagonals of a square, keys down and queries across, to a share of dbias. */
DEVICE_FN void add_to_share(float *share, const Square &dscores, const Attention &f,
                            const Pair &pair, int query, int key) {
    const int ahead = (int)threadIdx.x - (SIDE - 1), row = bias_row(f, pair, key - query + ahead);
    if (ahead >= SIDE || row < 0)
        return;
    float sum = 0;
    for (int i = max(0, ahead); i < min(SIDE, SIDE + ahead); i++)
        sum += dscores.at[i][i - ahead];
    share[row] += sum;
}

template <typename T>
static __global__ void __launch_bounds__(THREADS) portable_dk_dv(Backward op) {
    __shared__ Squares shared;
    const Attention &f = op.forward;
    const Pair pair = pair_of_block(f, op.parts);
    const int part = blockIdx.x % op.parts, slice = blockIdx.y * SIDE, width = f.head_size;
    for (int key = part * SIDE; key < pair.keys; key += op.parts * SIDE) {
        float dk[OWN][OWN] = {}, dv[OWN][OWN] = {};
        const int end = queries_seeing(pair, key + SIDE);
        for (int query = first_to_see(pair, key); query < end; query += SIDE) {
            const Rows q = q_rows(f.q, f, pair, query), dout = out_rows(op.dout, f, pair, query);
            float scores[OWN][OWN] = {}, dscores[OWN][OWN] = {};
            multiply_rows<T>(scores, shared, kv_rows(f.k, f, pair, key), q, width);
            multiply_rows<T>(dscores, shared, kv_rows(f.v, f, pair, key), dout, width);
            EACH_OWN(i, j) {
                through_softmax(op, pair, query + own_column(j), key + own_row(i), scores[i][j],
                                dscores[i][j]);
            }
            multiply_weights<T>(dv, shared, scores, dout, slice, width);
            multiply_weights<T>(dk, shared, dscores, q, slice, width);
            if (f.bias && slice == 0)
                add_to_share(share_of(op, pair, part), shared.left, f, pair, query, key);
        }
        const float gain = dropout_gain(f.dropout);
        store_square<T>(kv_rows(op.dk, f, pair, key), slice, width, dk, f.scale * gain);
        store_square<T>(kv_rows(op.dv, f, pair, key), slice, width, dv, gain);
    }
}

void attention_portable_forward(Device *device, const Attention *op) {
    const int tiles = (int)ceil_div(op->longest_q, SIDE);
    const cudaStream_t stream = compute_stream(device);
    WITH_TYPE(op->type, T,
              portable_forward<T><<<grid_of(op, tiles), THREADS, 0, stream>>>(*op, tiles));
    CUDA_CHECK_LAUNCH();
}

void attention_portable_backward(Device *device, Backward *op) {
    const Attention *f = &op->forward;
    const int tiles = (int)ceil_div(f->longest_q, SIDE);
    const cudaStream_t stream = compute_stream(device);
    split_keys(op, SIDE);
    WITH_TYPE(f->type, T, portable_dk_dv<T><<<grid_of(f, op->parts), THREADS, 0, stream>>>(*op));
    CUDA_CHECK_LAUNCH();
    if (tiles > 0) {
        WITH_TYPE(f->type, T,
                  portable_dq<T><<<grid_of(f, tiles), THREADS, 0, stream>>>(*op, tiles));
        CUDA_CHECK_LAUNCH();
    }
}
