/* What the kernels of disentangled attention share.
 *
 * A block keeps a tile of queries or of keys, and the other side's tiles stream past it. The 64 x
 * 64 scores of a step span 127 distances, so their position terms need only two chunks of 64 rows
 * from each table. A tile's rows are multiplied with both chunks, and each row of the products is
 * then rotated by its own number, which lines the distances up with the other side's rows.
 *
 * The two sides have the same form, so backward is one sweep run twice. Keeping queries gives dq
 * and the gradient of the position keys, and keeping keys gives the rest. */
#pragma once

#include "backend/cuda/attention/attention.cuh"

enum { TILE = DISENTANGLED_TILE, SQUARE_FLOATS = TILE * TILE };

/* The queries or the keys, with what goes with them. */
struct Side {
    bool is_keys;
    const int32_t *begin; /* each sequence's first row */
    const void *x;        /* q or k */
    const void *partner;  /* dout or v, whose product is the gradient of the attention weights */
    int64_t stride, partner_stride;
    const void *table; /* that x is multiplied with; NULL stands for zeros */
    void *dx, *dtable;
};

/* `parts` blocks take each head's tiles of the kept side in turn. */
struct Sweep : Backward {
    Side kept, streamed;
    int64_t share_floats;
};

/* The tile that a block keeps. */
struct KeptTile {
    int sequence, head;
    int length; /* of the sequence */
    int first;  /* in the sequence */
};

/* For heads of 64 in 16 bits and aligned rows. */
void disentangled_forward_on_tensor_cores(Device *device, const Sweep *sweep);
void disentangled_sweep_on_tensor_cores(Device *device, Sweep *sweep);

void disentangled_portable_forward(Device *device, const Sweep *sweep);
void disentangled_portable_sweep(Device *device, Sweep *sweep);

/* Comes before a sweep's kernel, of which the GPU has room for `resident` blocks. Sets
 * sweep->parts, and clears their shares. */
void disentangled_deal(Device *device, Sweep *sweep, int64_t resident);

SHARED_FN int count_tiles(int length) {
    return (length + TILE - 1) / TILE;
}

DEVICE_FN int64_t x_index(const Attention &op, const Side &side, const KeptTile &tile, int row) {
    return (side.begin[tile.sequence] + row) * side.stride + tile.head * op.head_size;
}

DEVICE_FN int64_t partner_index(const Attention &op, const Side &side, const KeptTile &tile,
                                int row) {
    return (side.begin[tile.sequence] + row) * side.partner_stride + tile.head * op.head_size;
}

/* A side's table is read by how far the other side's token is `ahead` of its own. That is the op's
 * distance for a query, and the negative of it for a key. */
DEVICE_FN int64_t table_stride(const Attention &op, const Side &side) {
    return side.is_keys ? -op.positions.stride : op.positions.stride;
}

DEVICE_FN int64_t table_index(const Attention &op, const Side &side, int head, int ahead) {
    return (op.longest_k - 1) * op.positions.stride + ahead * table_stride(op, side) +
           head * op.head_size;
}

/* Calls work(tile) for the tiles that fall to this block. They are dealt out by the lengths alone,
 * which fixes the order of each share's sum. */
template <typename Work> DEVICE_FN void for_each_dealt_tile(const Sweep &sweep, Work work) {
    const Attention &op = sweep.forward;
    int next = blockIdx.x % sweep.parts;
    for (int sequence = 0; sequence < op.sequences; sequence++) {
        const int length = op.q_offsets[sequence + 1] - op.q_offsets[sequence];
        for (; next < count_tiles(length); next += sweep.parts)
            work(KeptTile{sequence, (int)blockIdx.x / sweep.parts, length, next * TILE});
        next -= count_tiles(length);
    }
}

/* The square of the block's share for the chunk of the kept side's table that starts at `ahead`, a
 * multiple of TILE. A thread reads back only what it wrote, so the square is in the order of the
 * kernel's registers. */
DEVICE_FN float4 *share_square(const Sweep &sweep, int ahead) {
    const int tiles = count_tiles(sweep.forward.longest_k);
    const int64_t square = blockIdx.y * 2 * tiles + tiles + ahead / TILE;
    return (float4 *)(sweep.shares + blockIdx.x * sweep.share_floats + square * SQUARE_FLOATS);
}
