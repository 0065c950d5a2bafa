/* Pieces of matrices in fp32, and matmuls of them on one thread. This is all that uses OpenBLAS. */
#pragma once

#include "backend/dtype.h"

/* A view; it owns nothing. */
typedef struct {
    float *at;
    int64_t rows, columns, stride; /* as stored */
    bool transposed;               /* as the operand of a matmul */
} Tile;

/* Call once before any matmul. */
void tiles_start(void);

/* Makes a dense tile at `*room`, and moves `*room` past it. */
static inline Tile tile_take(float **room, int64_t rows, int64_t columns) {
    Tile tile = {*room, rows, columns, columns, false};
    *room += rows * columns;
    return tile;
}

static inline float *tile_row(Tile tile, int64_t row) {
    return tile.at + row * tile.stride;
}

static inline Tile tile_top(Tile tile, int64_t rows) {
    tile.rows = rows;
    return tile;
}

static inline Tile tile_rows(Tile tile, int64_t first, int64_t rows) {
    tile.at = tile_row(tile, first);
    return tile_top(tile, rows);
}

static inline Tile tile_transposed(Tile tile) {
    tile.transposed = !tile.transposed;
    return tile;
}

/* Returns a tile of the shape of `room` for the elements of a matrix from `index` on. It points to
 * the matrix itself if that is fp32, and is `room` otherwise. tile_load also fills it, and
 * tile_store writes it back. */
Tile tile_for(Tile room, DType type, const void *matrix, int64_t index, int64_t stride);
Tile tile_load(Tile room, DType type, const void *matrix, int64_t index, int64_t stride);
void tile_store(Tile tile, DType type, void *matrix, int64_t index, int64_t stride);

/* c = scale a b, with the old c added if `add`. No size is 0. */
void tile_multiply(Tile c, float scale, Tile a, Tile b, bool add);
