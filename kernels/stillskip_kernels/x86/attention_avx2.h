// Attention over a float16 cache, with both products in int16, which is twice the rate of float32.
// Without VNNI, bytes would be no faster: their sums need widening after every product.
#include "attention.h"

#define SLOT_BYTES(dim) (2 * (dim))
#define BAND 4  // rows that are packed together
// No 32-bit sum can overflow: MAX_DIM * SCORE_LEVELS^2 and BLOCK * 2^WEIGHT_BITS * VALUE_LEVELS are under 2^31.
#define SCORE_LEVELS 4095.0f
#define VALUE_LEVELS 511.0f
#define WEIGHT_BITS 14.999f

// One head's keys and values as levels, with zeros up to a multiple of ROWS keys.
typedef struct {
    int64_t count, dim;
    int32_t *keys;    // [count / BAND][dim / 2][BAND]: two channels in each
    int32_t *values;  // [count / BLOCK][dim / BAND][BLOCK / 2][BAND]: two keys in each
    float key_steps[MAX_DIM], value_steps[MAX_DIM];
} Head;

INLINE floats8 load_halves(const uint16_t *from) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from)); }
INLINE __m128i as_halves(const float *from) { return _mm256_cvtps_ph(load8(from), _MM_FROUND_TO_NEAREST_INT); }
INLINE ints8 pair(ints8 low, ints8 high) { return _mm256_blend_epi16(low, _mm256_slli_epi32(high, 16), 0xAA); }

// Per channel, the value of a level and its inverse.
static void measure(const uint16_t *x, int64_t count, int64_t dim, float levels, float *steps, floats8 *gains) {
    __m128i peaks[MAX_DIM / 8] = {0};
    // Without its sign, a float16 orders as an integer does.
    for (int64_t key = 0; key < count; key++)
        for (int64_t n = 0; n < dim / 8; n++) {
            __m128i halves = _mm_loadu_si128((const __m128i *)(x + key * dim) + n);
            peaks[n] = _mm_max_epi16(peaks[n], halves & _mm_set1_epi16(0x7FFF));
        }
    for (int64_t n = 0; n < dim / 8; n++) {
        floats8 step = (_mm256_cvtph_ps(peaks[n]) + 1e-9f) / levels;
        _mm256_storeu_ps(steps + 8 * n, step);
        gains[n] = 1 / step;
    }
}

INLINE ints8 levels_of(const Head *head, const uint16_t *x, int64_t key, int64_t n, const floats8 *gains) {
    if (key >= head->count) return _mm256_setzero_si256();
    return _mm256_cvtps_epi32(load_halves(x + key * head->dim + 8 * n) * gains[n]);
}

static void round_head(Head *head, const uint16_t *keys, const uint16_t *values) {
    int64_t dim = head->dim, padded = parts(head->count, ROWS) * ROWS;
    floats8 gains[MAX_DIM / 8];
    measure(keys, head->count, dim, SCORE_LEVELS, head->key_steps, gains);
    for (int64_t key = 0; key < padded; key += BAND)
        for (int64_t n = 0; n < dim / 8; n++) {
            ints8 four[BAND];
            UNROLL for (int row = 0; row < BAND; row++) four[row] = levels_of(head, keys, key + row, n, gains);
            floats8 upper = (floats8)_mm256_packs_epi32(four[0], four[1]);
            floats8 lower = (floats8)_mm256_packs_epi32(four[2], four[3]);
            __m128 *to = (__m128 *)(head->keys + key * dim / 2) + 4 * n;
            _mm256_storeu2_m128((float *)(to + 2), (float *)to, _mm256_shuffle_ps(upper, lower, 0x88));
            _mm256_storeu2_m128((float *)(to + 3), (float *)(to + 1), _mm256_shuffle_ps(upper, lower, 0xDD));
        }
    measure(values, head->count, dim, VALUE_LEVELS, head->value_steps, gains);
    for (int64_t key = 0; key < padded; key += 2)
        for (int64_t n = 0; n < dim / 8; n++) {
            ints8 both = pair(levels_of(head, values, key, n, gains), levels_of(head, values, key + 1, n, gains));
            __m128i *to = (__m128i *)(head->values + key / BLOCK * BLOCK * dim / 2) + n * BLOCK + key % BLOCK / 2;
            _mm256_storeu2_m128i(to + BLOCK / 2, to, both);
        }
}

static void store(Planes planes, int64_t slot, const float *key, const float *value) {
    for (int64_t channel = 0; channel < planes.dim; channel += 8) {
        const int64_t at = (slot * planes.dim + channel) / 8;
        _mm_storeu_si128((__m128i *)planes.keys + at, as_halves(key + channel));
        _mm_storeu_si128((__m128i *)planes.values + at, as_halves(value + channel));
    }
}

static void open_head(Head *head, Planes planes, int64_t low, int64_t high, int32_t *scratch) {
    const int64_t dim = planes.dim, count = high - low;
    *head = (Head){.count = count, .dim = dim, .keys = scratch, .values = scratch + (count + BLOCK) * dim / 2};
    round_head(head, (const uint16_t *)planes.keys + low * dim, (const uint16_t *)planes.values + low * dim);
}

// Lays queries across the lanes. A score times its query's `scale` is the base-2 logarithm of its weight.
static void round_queries(
    const Head *head, const float *queries, int64_t stride, int64_t count, int32_t levels[][COLUMNS], float *scale
) {
    for (int64_t query = 0; query < COLUMNS; query++) {
        const float *from = queries + least(query, count - 1) * stride;
        floats8 x[MAX_DIM / 8], peak = all8(1e-20f);
        for (int64_t n = 0; n < head->dim / 8; n++) {
            x[n] = load8(from + 8 * n) * load8(head->key_steps + 8 * n);
            peak = _mm256_max_ps(peak, magnitude(x[n]));
        }
        floats8 step = widest(peak) / SCORE_LEVELS, gain = 1 / step;
        scale[query] = step[0] * (float)M_LOG2E / sqrtf(head->dim);
        for (int64_t n = 0; n < head->dim / 8; n++) {
            ints8 whole = _mm256_cvtps_epi32(x[n] * gain);
            __v8si packed = (__v8si)_mm256_packs_epi32(whole, whole);
            UNROLL for (int i = 0; i < 4; i++) levels[4 * n + i][query] = packed[i + (i & 2)];
        }
    }
}

// sums[row] = the sum over n < count of a[row][n] * b[n], where each is a pair of int16. Bands of `a` lie `apart`.
INLINE void multiply(const int32_t *a, int64_t apart, const ints b[][2], int64_t count, ints sums[ROWS][2]) {
    EACH_OF_TILE(row, half) sums[row][half] = (ints){0};
    _Pragma("GCC unroll 4") for (int64_t n = 0; n < count; n++, a += BAND) {
        ints right[2] = {b[n][0], b[n][1]};
        UNROLL for (int row = 0; row < ROWS; row++) ACCUMULATE("vpmaddwd", "vpaddd", sums[row], a[row], right);
    }
}

INLINE void score_block(const Head *head, int64_t first, int64_t count, const ints queries[][2], ints scores[][2]) {
    for (int64_t key = 0; key < count; key += ROWS) {
        ints sums[ROWS][2];
        multiply(head->keys + (first + key) * head->dim / 2, BAND * head->dim / 2, queries, head->dim / 2, sums);
        EACH_OF_TILE(row, half) scores[key + row][half] = sums[row][half];
    }
}

// Turns one half of a block's scores into weights. Returns their sum, and in `top` the logarithm that they are under.
INLINE floats weigh_block(ints scores[][2], int64_t count, int half, floats scale, ints weights[][2], floats *top) {
    ints best = scores[0][half], total = (ints){0};
    _Pragma("GCC unroll 4") for (int64_t key = 1; key < count; key++) best = _mm256_max_epi32(best, scores[key][half]);
    floats peak = _mm256_cvtepi32_ps(best);
    *top = peak * scale;
    for (int64_t key = 0; key < count; key += 2) {
        ints two[2];
        UNROLL for (int n = 0; n < 2; n++) {
            floats below = _mm256_cvtepi32_ps(scores[key + n][half]) - peak;
            two[n] = _mm256_cvtps_epi32(power(_mm256_fmadd_ps(below, scale, all(WEIGHT_BITS))));
        }
        if (key + 1 == count) two[1] = (ints){0};
        total = _mm256_add_epi32(total, _mm256_add_epi32(two[0], two[1]));
        weights[key / 2][half] = two[0] | _mm256_slli_epi32(two[1], 16);
    }
    return _mm256_cvtepi32_ps(total);
}

// Up to COLUMNS queries against one head. Results are `stride` apart, and queries three times that.
static void attend(const Head *head, const float *queries, int64_t stride, int64_t count, float *out) {
    int64_t dim = head->dim;
    ints levels[MAX_DIM / 2][2], scores[BLOCK][2], weights[BLOCK / 2][2];
    floats scale[2], results[MAX_DIM][2], totals[2] = {0}, tops[2] = {all(-1e30f), all(-1e30f)};
    round_queries(head, queries, 3 * stride, count, (void *)levels, (float *)scale);
    memset(results, 0, dim * sizeof *results);
    for (int64_t first = 0; first < head->count; first += BLOCK) {
        int64_t keys = least(BLOCK, head->count - first);
        floats earlier[2], present[2];
        score_block(head, first, keys, levels, scores);
        for (int half = 0; half < 2; half++) {
            floats top, total = weigh_block(scores, keys, half, scale[half], weights, &top);
            floats higher = _mm256_max_ps(top, tops[half]);
            earlier[half] = power(tops[half] - higher) / power(all(0));
            present[half] = power(top - higher);
            totals[half] = totals[half] * earlier[half] + total * present[half];
            tops[half] = higher;
        }
        for (int64_t channel = 0; channel < dim; channel += ROWS) {
            const int32_t *values = head->values + (first * dim + channel * BLOCK) / 2;
            ints sums[ROWS][2];
            multiply(values, BAND * BLOCK / 2, weights, parts(keys, 2), sums);
            EACH_OF_TILE(row, half) {
                floats *result = &results[channel + row][half];
                *result = _mm256_fmadd_ps(*result, earlier[half], _mm256_cvtepi32_ps(sums[row][half]) * present[half]);
            }
        }
    }
    for (int64_t channel = 0; channel < dim; channel++)
        for (int half = 0; half < 2; half++) results[channel][half] *= head->value_steps[channel] / totals[half];
    write_results(results, dim, count, stride, out);
}
