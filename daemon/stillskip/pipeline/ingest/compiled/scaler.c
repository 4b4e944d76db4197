// Scales chosen cells of an 8-bit planar YUV frame to RGB. The reference is FFmpeg's scaler, whose filters it is given.
//
// It works in the same fixed point, so the pixels are the same: weights of 14 bits across leave values of 15 bits,
// weights of 12 bits down leave 17, and the colour matrix has 13 bits.
#include "common.h"
#ifdef __AVX2__
#include <immintrin.h>
#endif

// Pixels across that are scaled together. A filter has TILE outputs to spare, and taps across come in GROUPs.
enum { TILE = 64, GROUP = 8 };

// Along one axis: output i is the sum of `weights[i][k]` times input `firsts[i] + k`.
typedef struct {
    int32_t taps;
    const int32_t *firsts;
    const int16_t *weights;
} Filter;

typedef struct {
    Filter across[2], down[2];  // for luma and for chroma
    int32_t black, luma, red_v, green_u, green_v, blue_u;
} Conversion;

typedef struct {
    const uint8_t *data;
    int64_t stride;
} Source;

#ifdef __AVX2__
// Partial sums of the outputs `index` and `index + 4`, in a half each.
static inline __m256i sum_pair(const uint8_t *line, Filter filter, int index) {
    const uint8_t *a = line + filter.firsts[index], *b = line + filter.firsts[index + 4];
    const int16_t *weights_a = filter.weights + index * filter.taps, *weights_b = weights_a + 4 * filter.taps;
    __m256i sums = _mm256_setzero_si256();
    for (int tap = 0; tap < filter.taps; tap += GROUP) {
        __m128i bytes = _mm_unpacklo_epi64(_mm_loadl_epi64((void *)(a + tap)), _mm_loadl_epi64((void *)(b + tap)));
        __m256i weights = _mm256_loadu2_m128i((void *)(weights_b + tap), (void *)(weights_a + tap));
        sums = _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_cvtepu8_epi16(bytes), weights));
    }
    return sums;
}

static inline void scale_group(int16_t *out, const uint8_t *line, Filter filter, int index) {
    __m256i first = _mm256_hadd_epi32(sum_pair(line, filter, index), sum_pair(line, filter, index + 1));
    __m256i second = _mm256_hadd_epi32(sum_pair(line, filter, index + 2), sum_pair(line, filter, index + 3));
    __m256i sums = _mm256_srai_epi32(_mm256_hadd_epi32(first, second), 7);
    _mm_storeu_si128((void *)out, _mm_packs_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)));
}
#else
static inline void scale_group(int16_t *out, const uint8_t *line, Filter filter, int index) {
    for (int output = 0; output < GROUP; output++) {
        const uint8_t *inputs = line + filter.firsts[index + output];
        const int16_t *weights = filter.weights + (index + output) * filter.taps;
        int32_t sum = 0;
        for (int first = 0; first < filter.taps; first += GROUP)
            for (int tap = first; tap < first + GROUP; tap++) sum += inputs[tap] * weights[tap];
        out[output] = clamp_int(sum >> 7, INT16_MIN, INT16_MAX);
    }
}
#endif

static inline void scale_lines(int16_t (*lines)[TILE], Source source, int count, Filter filter, int left, int width) {
    for (int x = 0; x < width; x += GROUP)
        for (int y = 0; y < count; y++) scale_group(&lines[y][x], source.data + y * source.stride, filter, left + x);
}

// One plane of a tile, as values of 17 bits.
static void scale_plane(int32_t (*restrict out)[TILE], Source source, Filter across, Filter down, int left, int top,
                        int width, int height) {
    const int first = down.firsts[top], count = down.firsts[top + height - 1] + down.taps - first;
    int16_t lines[count][TILE];
    if (width < TILE) memset(lines, 0, sizeof lines);
    source.data += first * source.stride;
    // With the number of taps known, the compiler keeps the usual filters in registers.
    if (across.taps == GROUP)
        scale_lines(lines, source, count, (Filter){GROUP, across.firsts, across.weights}, left, width);
    else if (across.taps == 2 * GROUP)
        scale_lines(lines, source, count, (Filter){2 * GROUP, across.firsts, across.weights}, left, width);
    else
        scale_lines(lines, source, count, across, left, width);
    for (int y = 0; y < height; y++) {
        const int16_t *weights = down.weights + (top + y) * down.taps;
        int16_t(*inputs)[TILE] = lines + down.firsts[top + y] - first;
        int32_t sums[TILE] = {0};
        for (int tap = 0; tap < down.taps; tap++)
            for (int x = 0; x < TILE; x++) sums[x] += inputs[tap][x] * weights[tap];
        for (int x = 0; x < TILE; x++) out[y][x] = (sums[x] + (1 << 9)) >> 10;
    }
}

// Of two terms with 22 bits after the point. Their mean is taken, since their sum could overflow.
static inline uint8_t level(int32_t luma, int32_t chroma) {
    return clamp_int(((luma & chroma) + ((luma ^ chroma) >> 1)) >> 21, 0, 255);
}

static void scale_tile(uint8_t *rgb, int64_t stride, const Source *sources, const Conversion *given, int left, int top,
                       int width, int height) {
    const Conversion by = *given;
    int32_t planes[3][height][TILE];
    for (int plane = 0; plane < 3; plane++)
        scale_plane(planes[plane], sources[plane], by.across[plane > 0], by.down[plane > 0], left, top, width, height);
    for (int y = 0; y < height; y++) {
        uint8_t line[TILE][3];
        for (int x = 0; x < TILE; x++) {
            const int32_t luma = (planes[0][y][x] - (by.black << 9)) * by.luma + (1 << 21);
            const int32_t u = planes[1][y][x] - (128 << 9), v = planes[2][y][x] - (128 << 9);
            line[x][0] = level(luma, v * by.red_v);
            line[x][1] = level(luma, u * by.green_u + v * by.green_v);
            line[x][2] = level(luma, u * by.blue_u);
        }
        memcpy(rgb + (top + y) * stride + 3 * left, line, 3 * width);
    }
}

// `rgb` is [rows * cell, columns * cell, 3], and `chosen` [rows, columns]. Other cells are left as they are.
void scale_cells(uint8_t *rgb, const Source *sources, const Conversion *conversion, const bool *chosen, int rows,
                 int columns, int cell) {
    for (int row = 0; row < rows; row++)
        for (int start = 0, end; start < columns; start = end + 1) {
            for (end = start; end < columns && chosen[row * columns + end];) end++;
            for (int left = start * cell; left < end * cell; left += TILE) {
                const int width = clamp_int(end * cell - left, 0, TILE);
                scale_tile(rgb, 3L * columns * cell, sources, conversion, left, row * cell, width, cell);
            }
        }
}
