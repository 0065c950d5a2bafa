/* The gradient of a relative bias is the sum of the scores' gradients along each diagonal. */
#pragma once

#include "backend/cuda/attention/tiles.cuh"

/* sums[column - row + 16 M] = the sum of that diagonal of a warp's c. */
template <int M, int N> DEVICE_FN void sum_diagonals(float *sums, const float (&c)[M][N][4]) {
    /* A lane's elements on one diagonal of 8 x 8 squares are on one diagonal of elements too. */
    float folded[2 * M + N + 1][2] = {};
    EACH_SUM(m, n, e, M, N) {
        folded[n - (2 * m + e / 2) + 2 * M][e % 2] += c[m][n][e];
    }
    /* That leaves the diagonals of one square, which wrap round: eight elements lie on each. */
    const int down = lane_id() / 4, across = lane_id() % 4, lean = 2 * across - down;
    const int below = (lane_id() + 4) % WARP;
    const int two_on = (down + 2) % 8 * 4 + (across + 1) % 4;
    EACH(j, 2 * M + N) {
        const float even = lean < 0 ? folded[j + 1][0] : folded[j][0];
        const float odd = lean + 1 < 0 ? folded[j + 1][1] : folded[j][1];
        float sum = even + __shfl_sync(ALL_LANES, odd, below);
        sum += __shfl_sync(ALL_LANES, sum, two_on);
        sum += __shfl_xor_sync(ALL_LANES, sum, 4 * 4 + 2);
        if (across == j % 4)
            sums[8 * j + (lean & 7)] = sum;
    }
}
