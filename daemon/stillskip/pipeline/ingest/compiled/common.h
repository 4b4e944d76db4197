// Small arithmetic that the other headers share.
#pragma once
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Unlike fminf and fmaxf, these compile to vector instructions.
static inline float least(float a, float b) { return a < b ? a : b; }
static inline float most(float a, float b) { return a > b ? a : b; }
static inline float clamp(float x, float low, float high) { return least(most(x, low), high); }
static inline int clamp_int(int x, int low, int high) { return x < low ? low : x > high ? high : x; }

static int count_true(const bool *values, int length) {
    int count = 0;
    for (int i = 0; i < length; i++) count += ((const uint8_t *)values)[i];
    return count;
}

// The value that sorting would put at `rank`. Reorders `values`.
static double ranked(double *values, int length, int rank) {
    for (int low = 0, high = length - 1; low < high;) {
        double pivot = values[rank];
        int left = low, right = high;
        while (left <= right) {
            while (values[left] < pivot) left++;
            while (pivot < values[right]) right--;
            if (left > right) break;
            double moved = values[left];
            values[left++] = values[right];
            values[right--] = moved;
        }
        if (right < rank) low = left;
        if (rank < left) high = right;
    }
    return values[rank];
}

// Sorts each of the LANES columns of `rows`, all at once.
enum { LANES = 64 };
static void sort_columns(float (*rows)[LANES], int count) {
    for (int sorted = 1; sorted < count; sorted++)
        for (int row = sorted; row > 0; row--) {
            float *restrict lower = rows[row - 1], *restrict upper = rows[row];
            for (int lane = 0; lane < LANES; lane++) {
                float a = lower[lane], b = upper[lane];
                lower[lane] = least(a, b);
                upper[lane] = most(a, b);
            }
        }
}

// out[m, n] = a[m, k] @ b[k, n]
static inline void multiply(float *restrict out, const float *a, const float *b, int m, int k, int n) {
    for (int row = 0; row < m; row++) {
        float sums[LANES] = {0};
        for (int inner = 0; inner < k; inner++)
            for (int column = 0; column < n; column++) sums[column] += a[row * k + inner] * b[inner * n + column];
        memcpy(out + row * n, sums, n * sizeof(float));
    }
}
