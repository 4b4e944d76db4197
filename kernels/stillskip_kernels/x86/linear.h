// What both linear kernels work on, and how they turn inputs into bytes, a group of 64 channels at a time.
#pragma once
#include "vectors.h"

#define GROUP 64
#define QUADS (GROUP / 4)
#define TASK_ROWS 128

// One group of ROWS input rows.
typedef struct {
    uint32_t levels[ROWS][QUADS];
    float steps[ROWS];
} Inputs;

typedef struct {
    int64_t groups, panels;
    const void *weights;        // panel by panel
    const float *steps, *bias;  // per output
    int64_t adds;               // to what the outputs hold already
} Layer;

// The Walsh-Hadamard transform, not normalised, of `from * gain + shift`.
INLINE void mix(const float *from, const float *gain, const float *shift, floats8 x[8]) {
    UNROLL for (int n = 0; n < 8; n++) {
        floats8 v = _mm256_fmadd_ps(load8(from + 8 * n), load8(gain + 8 * n), load8(shift + 8 * n));
        v = _mm256_fmadd_ps(v, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), _mm256_permute_ps(v, 0xB1));
        v = _mm256_fmadd_ps(v, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1), _mm256_permute_ps(v, 0x4E));
        x[n] = _mm256_fmadd_ps(v, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1), _mm256_permute2f128_ps(v, v, 1));
    }
    UNROLL for (int apart = 1; apart < 8; apart *= 2) UNROLL for (int n = 0; n < 8; n++) {
        if (n & apart) continue;
        floats8 low = x[n], high = x[n + apart];
        x[n] = low + high;
        x[n + apart] = low - high;
    }
}

// Levels are unsigned, with zero at 128.
INLINE void store_levels(const floats8 x[8], floats8 gain, uint32_t levels[QUADS]) {
    UNROLL for (int n = 0; n < 8; n += 4) {
        ints8 whole[4];
        UNROLL for (int i = 0; i < 4; i++) whole[i] = _mm256_cvtps_epi32(x[n + i] * gain);
        ints8 low = _mm256_packs_epi32(whole[0], whole[1]), high = _mm256_packs_epi32(whole[2], whole[3]);
        ints8 bytes = _mm256_packs_epi16(low, high);
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((ints8 *)(levels + 2 * n), _mm256_xor_si256(bytes, _mm256_set1_epi8(-128)));
    }
}
