// What is done to a row before it is rounded, while it is in the first-level cache. The reference is `int8.Prologue`.
#pragma once
#include <math.h>

#include "vectors.h"

enum { NOTHING, LAYER_NORM, RMS_NORM, GELU, GATED_SILU };

INLINE void put(float *to, floats x) { WIDE(storeu_ps)(to, x); }
INLINE floats sigmoid_of(floats x) { return 1 / (1 + power(WIDE(min_ps)(x * (float)-M_LOG2E, all(100)))); }

INLINE float sum_of_lanes(floats x) {
    float sum = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
}

static void normalise(const float *x, int64_t width, int centred, float eps, float *to) {
    floats sums = all(0), squares = all(0);
    for (int64_t at = 0; centred && at < width; at += LANES) sums += load(x + at);
    const float mean = sum_of_lanes(sums) / width;
    for (int64_t at = 0; at < width; at += LANES) squares += (load(x + at) - mean) * (load(x + at) - mean);
    const float gain = 1 / sqrtf(sum_of_lanes(squares) / width + eps);
    for (int64_t at = 0; at < width; at += LANES) put(to + at, (load(x + at) - mean) * gain);
}

// Gives the row to be rounded, which is `x` itself or `to`. For GATED_SILU, `x` is the gates and then their values.
INLINE const float *prologue(int64_t kind, float eps, const float *x, int64_t width, float *to) {
    if (kind == NOTHING) return x;
    if (kind == LAYER_NORM || kind == RMS_NORM) normalise(x, width, kind == LAYER_NORM, eps, to);
    for (int64_t at = 0; kind == GELU && at < width; at += LANES) {
        const floats v = load(x + at);
        put(to + at, v * sigmoid_of(v * (1.59576912f + 0.07135481f * v * v)));
    }
    for (int64_t at = 0; kind == GATED_SILU && at < width; at += LANES)
        put(to + at, load(x + at) * sigmoid_of(load(x + at)) * load(x + width + at));
    return to;
}
