// Attention on VNNI, with both products in 8 bits. The cache holds levels in the order in which they are multiplied,
// each key and value with a step of its own. So a few queries cost next to nothing more than their products.
//
// A value's step goes into its weight before that is rounded, which spends the 8 bits on what counts in the result.
#include "attention.h"

#define SLOT_BYTES(dim) ((dim) + 8)
#define WEIGHT_LEVELS 254.0f
#define NEVER -1e4f  // the logarithm of a weight of nothing

// The keys' plane is their levels, [slots][dim], and then one of these for each.
typedef struct {
    float step;
    int32_t start;  // of its sums, which cancels the queries' 128
} KeyScale;

// The values' plane is their levels, [slots / 4][dim][4], and then one of these for each.
typedef struct {
    float log_step, inverse_step;
} ValueScale;

// The slots of a span, widened to whole tiles. Those that it gained weigh nothing.
typedef struct {
    int64_t count, dim;
    const int32_t *keys, *values;
    KeyScale *key_scales;
    ValueScale *value_scales;
} Head;

INLINE __mmask16 within(int64_t dim, int64_t channel) { return dim - channel < LANES ? 0xFF : 0xFFFF; }
INLINE floats load_part(const float *x, int64_t dim, int64_t channel) {
    return _mm512_maskz_loadu_ps(within(dim, channel), x + channel);
}
INLINE ints levels_at(const float *x, int64_t dim, int64_t channel, float step) {
    return _mm512_cvtps_epi32(load_part(x, dim, channel) * (1 / step));
}

INLINE float step_of(const float *x, int64_t dim) {
    floats peak = all(1e-12f);
    for (int64_t channel = 0; channel < dim; channel += LANES)
        peak = _mm512_max_ps(peak, _mm512_abs_ps(load_part(x, dim, channel)));
    return _mm512_reduce_max_ps(peak) / 127;
}

static void store(Planes planes, int64_t slot, const float *key, const float *value) {
    const int64_t dim = planes.dim;
    const float key_step = step_of(key, dim), value_step = step_of(value, dim);
    ints sums = {0};
    for (int64_t channel = 0; channel < dim; channel += LANES) {
        const ints levels = levels_at(key, dim, channel, key_step);
        _mm_mask_storeu_epi8(planes.keys + slot * dim + channel, within(dim, channel), _mm512_cvtepi32_epi8(levels));
        sums = _mm512_add_epi32(sums, levels);
        // Other threads write the other three bytes of each lane.
        const __mmask64 own = (dim - channel < LANES ? 0x11111111ull : 0x1111111111111111ull) << slot % 4;
        const ints shifts = _mm512_set1_epi32(slot % 4 * 8);
        const ints moved = _mm512_sllv_epi32(levels_at(value, dim, channel, value_step), shifts);
        _mm512_mask_storeu_epi8(planes.values + (slot / 4 * dim + channel) * 4, own, moved);
    }
    ((KeyScale *)(planes.keys + planes.slots * dim))[slot] = (KeyScale){key_step, -128 * _mm512_reduce_add_epi32(sums)};
    ((ValueScale *)(planes.values + planes.slots * dim))[slot] = (ValueScale){log2f(value_step), 1 / value_step};
}

static void open_head(Head *head, Planes planes, int64_t low, int64_t high, int32_t *scratch) {
    const int64_t dim = planes.dim, first = low / ROWS * ROWS, count = parts(high - first, ROWS) * ROWS;
    const int32_t *keys = (int32_t *)(planes.keys + first * dim), *values = (int32_t *)(planes.values + first * dim);
    *head = (Head){count, dim, keys, values, (KeyScale *)scratch, (ValueScale *)scratch + count};
    const KeyScale *key_scales = (KeyScale *)(planes.keys + planes.slots * dim);
    const ValueScale *value_scales = (ValueScale *)(planes.values + planes.slots * dim);
    for (int64_t slot = first; slot < first + count; slot++) {
        const int inside = low <= slot && slot < high;
        head->key_scales[slot - first] = inside ? key_scales[slot] : (KeyScale){0, 0};
        head->value_scales[slot - first] = inside ? value_scales[slot] : (ValueScale){NEVER, 0};
    }
}

// Lays queries across the lanes, with zero at 128.
// A score times its query's `scale` is the base-2 logarithm of its weight.
static void round_queries(
    int64_t dim, const float *queries, int64_t stride, int64_t count, int32_t levels[][COLUMNS], float *scale
) {
    for (int64_t query = 0; query < COLUMNS; query++) {
        const float *from = queries + least(query, count - 1) * stride;
        const float step = step_of(from, dim);
        scale[query] = step * (float)M_LOG2E / sqrtf(dim);
        for (int64_t channel = 0; channel < dim; channel += LANES) {
            const __m128i bytes = _mm512_cvtepi32_epi8(levels_at(from, dim, channel, step));
            const __v4si quads = (__v4si)(bytes ^ _mm_set1_epi8(-128));
            UNROLL for (int n = 0; n < 4; n++) levels[channel / 4 + n][query] = quads[n];
        }
    }
}

// The logarithms of a block's weights, each times its value's step, and in `tops` the greatest.
INLINE void score_block(
    const Head *head, int64_t first, int64_t count, const ints queries[][2], const floats scale[2], floats scores[][2],
    floats tops[2]
) {
    const int64_t quads = head->dim / 4;
    floats best[2] = {all(-INFINITY), all(-INFINITY)};
    for (int64_t key = first; key < first + count; key += ROWS) {
        const int32_t *levels = head->keys + key * quads;
        ints sums[ROWS][2];
        EACH_OF_TILE(row, half) sums[row][half] = _mm512_set1_epi32(head->key_scales[key + row].start);
        if (quads < 1) __builtin_unreachable();
        _Pragma("GCC unroll 1") for (int64_t n = 0; n < quads; n++)
            EACH_OF_TILE(row, half) DOT(sums[row][half], queries[n][half], _mm512_set1_epi32(levels[row * quads + n]));
        EACH_OF_TILE(row, half) {
            const floats product = _mm512_cvtepi32_ps(sums[row][half]) * head->key_scales[key + row].step;
            const floats score = _mm512_fmadd_ps(product, scale[half], all(head->value_scales[key + row].log_step));
            best[half] = _mm512_max_ps(best[half], scores[key - first + row][half] = score);
        }
    }
    tops[0] = best[0], tops[1] = best[1];
}

// 2^x in levels, to 1 part in 500, which is as close as 8 bits can tell.
INLINE floats rough_power(floats x) {
    const floats rest = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    const floats y = _mm512_fmadd_ps(rest, all(0.33718944f * WEIGHT_LEVELS), all(0.65763628f * WEIGHT_LEVELS));
    return _mm512_scalef_ps(_mm512_fmadd_ps(y, rest, all(1.00172476f * WEIGHT_LEVELS)), x);
}

// Turns one half of a block's scores into bytes, four keys to a lane. Returns the sum of the weights alone.
INLINE floats weigh_block(
    const floats scores[][2], const ValueScale *scales, int64_t count, int half, floats top, ints weights[][2]
) {
    floats totals[4] = {0};
    for (int64_t key = 0; key < count; key += 4) {
        ints bytes[4];
        UNROLL for (int n = 0; n < 4; n++) {
            const floats weight = rough_power(scores[key + n][half] - top);
            totals[n] = _mm512_fmadd_ps(weight, all(scales[key + n].inverse_step), totals[n]);
            bytes[n] = _mm512_slli_epi32(_mm512_cvtps_epi32(weight), 8 * n);
        }
        weights[key / 4][half] = bytes[0] | bytes[1] | bytes[2] | bytes[3];
    }
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

// Up to COLUMNS queries against one head. Results are `stride` apart, and queries three times that.
static void attend(const Head *head, const float *queries, int64_t stride, int64_t count, float *out) {
    const int64_t dim = head->dim;
    ints levels[MAX_DIM / 4][2], weights[BLOCK / 4][2];
    floats scores[BLOCK][2], results[MAX_DIM][2], scale[2], totals[2] = {0}, tops[2] = {all(-1e30f), all(-1e30f)};
    round_queries(dim, queries, 3 * stride, count, (void *)levels, (float *)scale);
    memset(results, 0, dim * sizeof *results);
    for (int64_t first = 0; first < head->count; first += BLOCK) {
        const int64_t keys = least(BLOCK, head->count - first);
        floats block_tops[2], earlier[2], present[2];
        score_block(head, first, keys, levels, scale, scores, block_tops);
        for (int half = 0; half < 2; half++) {
            const floats top = block_tops[half], higher = _mm512_max_ps(top, tops[half]);
            const floats total = weigh_block(scores, head->value_scales + first, keys, half, top, weights);
            earlier[half] = power(tops[half] - higher) / power(all(0));
            present[half] = power(top - higher);
            totals[half] = totals[half] * earlier[half] + total * present[half];
            tops[half] = higher;
        }
        for (int64_t channel = 0; channel < dim; channel += ROWS) {
            const int32_t *values = head->values + first / 4 * dim + channel;
            ints sums[ROWS][2];
            EACH_OF_TILE(row, half) sums[row][half] = (ints){0};
            if (keys < 4) __builtin_unreachable();
            _Pragma("GCC unroll 1") for (int64_t n = 0; n < keys / 4; n++, values += dim)
                EACH_OF_TILE(row, half) DOT(sums[row][half], weights[n][half], _mm512_set1_epi32(values[row]));
            EACH_OF_TILE(row, half) {
                floats *result = &results[channel + row][half];
                *result = _mm512_fmadd_ps(*result, earlier[half], _mm512_cvtepi32_ps(sums[row][half]) * present[half]);
            }
        }
    }
    const floats inverse[2] = {1 / totals[0], 1 / totals[1]};
    for (int64_t channel = 0; channel < dim; channel++)
        for (int half = 0; half < 2; half++) results[channel][half] *= inverse[half];
    write_results(results, dim, count, stride, out);
}
