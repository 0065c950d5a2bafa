/* The position terms of disentangled attention, for one band of a head's queries. */
#pragma once

#include "backend/cpu/tile.h"

/* The operands of those terms, or their gradients. Row 0 of each table is for the distance from the
 * band's last query to the first key. A table that the op lacks has no rows. */
typedef struct {
    Tile q, k;
    Tile position_keys, position_queries;
} DisentangledTiles;

enum {
    DISENTANGLED_SIDE = 64, /* the scores are taken in squares of this side */
    DISENTANGLED_ROOM = 2 * DISENTANGLED_SIDE * DISENTANGLED_SIDE, /* floats of scratch */
};

/* Adds `scale` times both terms to the scores. */
void disentangled_add_scores(Tile scores, float scale, const DisentangledTiles *x, float *room);

/* Adds to each of `dx`. */
void disentangled_backward(Tile dscores, float scale, const DisentangledTiles *x,
                           const DisentangledTiles *dx, float *room);
