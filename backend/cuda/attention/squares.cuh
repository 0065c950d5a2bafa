/* The pieces of attention in plain fp32 arithmetic.
 *
 * Everything is a square of 64 x 64, of which each of 16 x 16 threads has 4 x 4. A block computes
 * one square of a result: a head wider than that is cut into slices, each with its own blocks. */
#pragma once

#include "backend/cuda/attention/attention.cuh"

enum { SIDE = 64, GRID = 16, OWN = SIDE / GRID, THREADS = GRID * GRID };

#define EACH_OWN(i, j) EACH(i, OWN) EACH(j, OWN)

/* Padded, so that the 16-byte loads of neighbouring rows fall in different banks. */
struct alignas(16) Square {
    float at[SIDE][SIDE + 4];
};

struct Squares {
    Square left, right;
};

/* Rows of one head in global memory. */
struct Rows {
    const void *array;
    int64_t index, stride;
    int count;
    int first; /* rows before this one read as zeros, like those from `count` on */
};

DEVICE_FN Rows q_rows(const void *array, const Attention &op, const Pair &pair, int query) {
    return {array, q_index(op, pair, query), op.q_stride, pair.queries - query};
}

DEVICE_FN Rows kv_rows(const void *array, const Attention &op, const Pair &pair, int key) {
    return {array, kv_index(op, pair, key), op.kv_stride, pair.keys - key};
}

DEVICE_FN Rows out_rows(const void *array, const Attention &op, const Pair &pair, int query) {
    return {array, out_index(op, pair, query), out_stride(op), pair.queries - query};
}

/* Of the thread's score [i][j]. In a result it has four neighbouring columns instead. */
DEVICE_FN int own_row(int i) {
    return threadIdx.x / GRID + GRID * i;
}

DEVICE_FN int own_column(int j) {
    return threadIdx.x % GRID + GRID * j;
}

/* Columns from `first` on, with zeros past the last row and the head's end. */
template <typename T> DEVICE_FN void load_square(Square &to, Rows rows, int first, int width) {
    const int column = threadIdx.x % SIDE;
    const T *from = (const T *)rows.array + rows.index + first + column;
#pragma unroll 8
    for (int row = threadIdx.x / SIDE; row < SIDE; row += THREADS / SIDE) {
        const bool real = row >= rows.first && row < rows.count && first + column < width;
        to.at[row][column] = real ? to_float(from[row * rows.stride]) : 0;
    }
}

template <typename T>
DEVICE_FN void store_square(Rows rows, int first, int width, const float (&c)[OWN][OWN],
                            float factor) {
    EACH_OWN(i, j) {
        const int row = own_row(i), column = first + OWN * own_column(0) + j;
        if (row < rows.count && column < width)
            ((T *)rows.array)[rows.index + row * rows.stride + column] =
                from_float<T>(factor * c[i][j]);
    }
}

/* c += a b' */
template <typename T>
DEVICE_FN void multiply_rows(float (&c)[OWN][OWN], Squares &shared, Rows a, Rows b, int width) {
    for (int first = 0; first < width; first += SIDE) {
        __syncthreads();
        load_square<T>(shared.left, a, first, width);
        load_square<T>(shared.right, b, first, width);
        __syncthreads();
#pragma unroll 2
        for (int k = 0; k < min(SIDE, width - first); k += 4) {
            Floats<4> left[OWN], right[OWN];
            EACH(i, OWN) {
                left[i] = load_pack<float, 4>(shared.left.at[own_row(i)], k);
                right[i] = load_pack<float, 4>(shared.right.at[own_column(i)], k);
            }
            EACH(e, 4) {
                EACH_OWN(i, j) {
                    c[i][j] += left[i].at[e] * right[j].at[e];
                }
            }
        }
    }
}

/* c += weights b, over b's columns from `first` on. The weights stay behind in shared.left. */
template <typename T>
DEVICE_FN void multiply_weights(float (&c)[OWN][OWN], Squares &shared,
                                const float (&weights)[OWN][OWN], Rows b, int first, int width) {
    __syncthreads();
    EACH_OWN(i, j) {
        shared.left.at[own_row(i)][own_column(j)] = weights[i][j];
    }
    load_square<T>(shared.right, b, first, width);
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < min(SIDE, b.count); k += 4) {
        Floats<4> left[OWN], right[4];
        EACH(i, OWN) {
            left[i] = load_pack<float, 4>(shared.left.at[own_row(i)], k);
            right[i] = load_pack<float, OWN>(shared.right.at[k + i], OWN * own_column(0));
        }
        EACH(e, 4) {
            EACH_OWN(i, j) {
                c[i][j] += left[i].at[e] * right[e].at[j];
            }
        }
    }
}

DEVICE_FN float score_of(const Attention &op, const Pair &pair, int query, int key, float dot) {
    if (!sees(pair, query, key))
        return -INFINITY;
    const int64_t row = bias_row(op, pair, key - query);
    return op.scale * dot + (op.bias ? op.bias[row * op.heads + pair.head] : 0);
}

/* Turns q . k into the weight that dropout kept, and dout . v into the score's gradient. */
DEVICE_FN void through_softmax(const Backward &op, const Pair &pair, int query, int key,
                               float &score, float &dscore) {
    const Attention &f = op.forward;
    const int64_t at = stat_index(f, pair, min(query, pair.queries - 1));
    const float weight = expf(score_of(f, pair, query, key, score) - f.log_sums[at]);
    const bool kept =
        dropout_keeps(op.words[at], dropout_column(key), dropout_threshold(f.dropout));
    score = kept ? weight : 0;
    dscore = weight * ((kept ? dscore : 0) - op.deltas[at]);
}

/* The grid is pairs times `tiles` across, and slices down. */
DEVICE_FN Pair pair_of_block(const Attention &op, int tiles) {
    const int number = blockIdx.x / tiles;
    return find_pair(op, number / op.heads, number % op.heads);
}

static inline dim3 grid_of(const Attention *op, int tiles) {
    return dim3(count_pairs(*op) * tiles, (unsigned)ceil_div(op->head_size, SIDE));
}

/* A block of the forward pass. add_terms(scores, pair, query, key) may add to the products of a
 * square's queries and keys, before they are scaled. */
template <typename T, typename AddTerms>
DEVICE_FN void attend_in_squares(Squares &shared, const Attention &op, int tiles,
                                 AddTerms add_terms) {
    const Pair pair = pair_of_block(op, tiles);
    const int query = blockIdx.x % tiles * SIDE, slice = blockIdx.y * SIDE, width = op.head_size;
    if (query >= pair.queries)
        return;
    const uint32_t threshold = dropout_threshold(op.dropout);
    float out[OWN][OWN] = {}, peaks[OWN], sums[OWN] = {};
    uint32_t words[OWN];
    EACH(i, OWN) {
        peaks[i] = LOWEST_SCORE;
        words[i] =
            query_word(op, pair.q_row + min(query + own_row(i), pair.queries - 1), pair.head);
    }
    for (int key = first_key_seen(pair, query); key < keys_seen(pair, query + SIDE); key += SIDE) {
        float scores[OWN][OWN] = {};
        multiply_rows<T>(scores, shared, q_rows(op.q, op, pair, query),
                         kv_rows(op.k, op, pair, key), width);
        add_terms(scores, pair, query, key);
        EACH(i, OWN) {
            float peak = peaks[i];
            EACH(j, OWN) {
                scores[i][j] =
                    score_of(op, pair, query + own_row(i), key + own_column(j), scores[i][j]);
                peak = fmaxf(peak, scores[i][j]);
            }
            peak = group_max<GRID>(peak);
            const float shrink = expf(peaks[i] - peak);
            peaks[i] = peak;
            sums[i] *= shrink;
            EACH(j, OWN) {
                const float weight = expf(scores[i][j] - peak);
                const bool kept =
                    dropout_keeps(words[i], dropout_column(key + own_column(j)), threshold);
                sums[i] += weight;
                scores[i][j] = kept ? weight : 0;
                out[i][j] *= shrink;
            }
        }
        multiply_weights<T>(out, shared, scores, kv_rows(op.v, op, pair, key), slice, width);
    }
    EACH(i, OWN) {
        const float sum = group_sum<GRID>(sums[i]);
        EACH(j, OWN) {
            out[i][j] /= sum;
        }
        if (query + own_row(i) < pair.queries && own_column(0) == 0 && slice == 0)
            op.log_sums[stat_index(op, pair, query + own_row(i))] = peaks[i] + logf(sum);
    }
    store_square<T>(out_rows(op.out, op, pair, query), slice, width, out, dropout_gain(op.dropout));
}
