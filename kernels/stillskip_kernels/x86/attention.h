// What both attention kernels work on.
//
// Queries lie across the lanes, so the softmax needs no work between lanes and nothing is transposed but
// the queries. Keys go by in blocks, each with its own maximum, as in FlashAttention.
#pragma once
#include <math.h>

#include "vectors.h"

#define MAX_DIM 128
#define BLOCK 128

// One head's part of a camera's cache, at one layer.
typedef struct {
    char *keys, *values;
    int64_t slots, dim;
} Planes;

// From `[channel][query]` to a row for each of `count` queries, `stride` apart.
INLINE void write_results(const floats results[][2], int64_t dim, int64_t count, int64_t stride, float *out) {
    for (int64_t query = 0; query < count; query++)
        for (int64_t channel = 0; channel < dim; channel += 8) {
            const float *from = (const float *)results[channel] + query;
            floats8 line;
            UNROLL for (int n = 0; n < 8; n++) line[n] = from[n * COLUMNS];
            _mm256_storeu_ps(out + query * stride + channel, line);
        }
}
