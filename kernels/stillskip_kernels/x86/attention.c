// Attention over a float16 cache, with both products in int16, which is twice the rate of float32.
//
// Queries lie across the lanes, so the softmax needs no work between lanes and nothing is transposed but
// the queries. Keys go by in blocks, each with its own maximum, as in FlashAttention.
#include <math.h>
#include <omp.h>

#include "vectors.h"

#define MAX_DIM 128
#define BLOCK 128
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
#ifdef TARGET_AVX512
    if (count < 1) __builtin_unreachable();
    _Pragma("GCC unroll 1") for (int64_t n = 0; n < count; n++, a += BAND)
        EACH_OF_TILE(row, half) DOT("vpdpwssd", sums[row][half], a[row / BAND * apart + row % BAND], b[n][half]);
#else
    _Pragma("GCC unroll 4") for (int64_t n = 0; n < count; n++, a += BAND) {
        ints right[2] = {b[n][0], b[n][1]};
        UNROLL for (int row = 0; row < ROWS; row++) ACCUMULATE("vpmaddwd", "vpaddd", sums[row], a[row], right);
    }
#endif
}

// 2^x, to 1 part in 10,000.
INLINE floats power(floats x) {
    x = WIDE(max_ps)(x, all(-100));
    floats whole = x + 0x1.8p23f;  // the sum's lowest bits are x, rounded
    floats rest = x - (whole - 0x1.8p23f);
    floats y = WIDE(fmadd_ps)(rest, all(0.05517165f), all(0.24261112f));
    y = WIDE(fmadd_ps)(WIDE(fmadd_ps)(y, rest, all(0.69326099f)), rest, all(0.99992807f));
    return (floats)WIDE(add_epi32)((ints)y, WIDE(slli_epi32)((ints)whole, 23));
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
    _Pragma("GCC unroll 4") for (int64_t key = 1; key < count; key++) best = WIDE(max_epi32)(best, scores[key][half]);
    floats peak = WIDE(cvtepi32_ps)(best);
    *top = peak * scale;
    for (int64_t key = 0; key < count; key += 2) {
        ints two[2];
        UNROLL for (int n = 0; n < 2; n++) {
            floats below = WIDE(cvtepi32_ps)(scores[key + n][half]) - peak;
            two[n] = WIDE(cvtps_epi32)(power(WIDE(fmadd_ps)(below, scale, all(WEIGHT_BITS))));
        }
        if (key + 1 == count) two[1] = (ints){0};
        total = WIDE(add_epi32)(total, WIDE(add_epi32)(two[0], two[1]));
        weights[key / 2][half] = two[0] | WIDE(slli_epi32)(two[1], 16);
    }
    return WIDE(cvtepi32_ps)(total);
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
            floats higher = WIDE(max_ps)(top, tops[half]);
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
                *result = WIDE(fmadd_ps)(*result, earlier[half], WIDE(cvtepi32_ps)(sums[row][half]) * present[half]);
            }
        }
    }
    for (int64_t channel = 0; channel < dim; channel++)
        for (int half = 0; half < 2; half++) results[channel][half] *= head->value_steps[channel] / totals[half];
    for (int64_t query = 0; query < count; query++)
        for (int64_t channel = 0; channel < dim; channel += 8) {
            const float *from = (float *)results[channel] + query;
            floats8 line;
            UNROLL for (int n = 0; n < 8; n++) line[n] = from[n * COLUMNS];
            _mm256_storeu_ps(out + query * stride + channel, line);
        }
}

typedef struct {
    int64_t first, last, low, high;
    uint16_t *cache;  // the camera's, [layers][2][heads][slots][dim]
    int64_t slots;
} Span;

INLINE uint16_t *keys_of(Span span, int64_t layer, int64_t heads, int64_t number, int64_t dim) {
    return span.cache + (layer * 2 * heads + number) * span.slots * dim;
}

// Shapes are those of `PackedAttention`, contiguous. `scratch` is [threads][room], room for (slots + BLOCK) * dim.
void attention(
    const float *qkv, int64_t layer, int64_t heads, int64_t dim, const int64_t *own_slots, const Span *spans,
    int64_t span_count, int32_t *scratch, int64_t room, float *out, int64_t threads
) {
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t task = 0; task < span_count * heads; task++) {
        Span span = spans[task / heads];
        int64_t number = task % heads;
        uint16_t *keys = keys_of(span, layer, heads, number, dim);
        for (int64_t query = span.first; query < span.last; query++)
            for (int64_t part = 0; part < 2; part++) {
                const float *from = qkv + ((query * 3 + 1 + part) * heads + number) * dim;
                uint16_t *to = keys + (part * heads * span.slots + own_slots[query]) * dim;
                for (int64_t channel = 0; channel < dim; channel += 8) {
                    __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + channel), _MM_FROUND_TO_NEAREST_INT);
                    _mm_storeu_si128((__m128i *)(to + channel), halves);
                }
            }
    }
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t task = 0; task < span_count * heads; task++) {
        Span span = spans[task / heads];
        int64_t number = task % heads;
        int32_t *own = scratch + omp_get_thread_num() * room;
        Head head = {.count = span.high - span.low, .dim = dim, .keys = own, .values = own + room / 2};
        const uint16_t *keys = keys_of(span, layer, heads, number, dim) + span.low * dim;
        round_head(&head, keys, keys + heads * span.slots * dim);
        for (int64_t query = span.first; query < span.last; query += COLUMNS) {
            const float *from = qkv + (query * 3 * heads + number) * dim;
            float *to = out + (query * heads + number) * dim;
            // These rows lie too far apart for the processor to see them coming.
            for (int64_t n = 0; n < COLUMNS; n++)
                for (int64_t channel = 0; channel < dim; channel += 16) {
                    _mm_prefetch(from + (COLUMNS + n) * 3 * heads * dim + channel, _MM_HINT_T1);
                    _mm_prefetch(to + n * heads * dim + channel, _MM_HINT_T1);
                }
            attend(&head, from, heads * dim, least(COLUMNS, span.last - query), to);
        }
    }
}
