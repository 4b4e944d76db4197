// An int8 linear layer that sums in 16 bits, which takes half the multiplications of summing in 32.
//
// Inputs come in groups of 64 channels. Of every four channels, the first two go to one 16-bit sum and the last two
// to another. Both factors are scaled so that the Euclidean norms of what meets in a sum are under 256 and 128, so by
// Cauchy-Schwarz the true sum fits. Partial sums may wrap, and that does no harm.
#include "linear.h"

#define INPUT_NORM 253.0f  // rounding 32 values adds less than 3
#define CHUNK 12           // groups at a time, so that a panel of weights stays in the first-level cache
#define PANEL COLUMNS
#define TASK_PANELS 8

// One group of COLUMNS outputs. Sums begin at `start`, which cancels the inputs' 128.
typedef struct {
    ints start[2];
    ints levels[QUADS][2];
} Weights;

// Writes a group's levels, and returns the value of one level.
INLINE float round_group(const floats x[8], uint32_t *levels) {
    floats peak = all(1e-12f), squares = all(0);
    UNROLL for (int n = 0; n < 8; n++) {
        peak = _mm256_max_ps(peak, magnitude(x[n]));
        squares = _mm256_fmadd_ps(x[n], x[n], squares);
    }
    squares += _mm256_permute2f128_ps(squares, squares, 1);
    squares += _mm256_permute_ps(squares, 0xB1);
    floats step = widest(_mm256_max_ps(peak * (1 / 127.0f), _mm256_sqrt_ps(squares) * (1 / INPUT_NORM)));
    store_levels(x, 1 / step, levels);
    return step[0];
}

static void round_row(const float *x, const float *gain, const float *shift, int64_t groups, Inputs *to, int row) {
    for (int64_t group = 0; group < groups; group++) {
        floats values[8];
        mix(x + group * GROUP, gain + group * GROUP, shift + group * GROUP, values);
        to[group].steps[row] = round_group(values, to[group].levels[row]);
    }
}

INLINE void multiply(const Inputs *x, const Weights *w, int64_t groups, floats totals[ROWS][2]) {
    EACH_OF_TILE(row, half) totals[row][half] = all(0);
    for (const Inputs *end = x + groups; x < end; x++, w++) {
        ints sums[ROWS][2];
        EACH_OF_TILE(row, half) sums[row][half] = w->start[half];
        UNROLL for (int quad = 0; quad < QUADS; quad++) {
            ints weights[2] = {w->levels[quad][0], w->levels[quad][1]};
            UNROLL for (int row = 0; row < ROWS; row++)
                ACCUMULATE("vpmaddubsw", "vpaddw", sums[row], x->levels[row][quad], weights);
        }
        EACH_OF_TILE(row, half) {
            floats sum = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums[row][half], _mm256_set1_epi16(1)));
            totals[row][half] = _mm256_fmadd_ps(sum, all(x->steps[row]), totals[row][half]);
        }
        __asm__ volatile("" : "+m"(*(floats(*)[ROWS][2])totals));  // there are no registers to spare for these
    }
}

static void multiply_block(
    const Layer *layer, const Inputs *x, int64_t rows, int64_t first_panel, int64_t last_panel, float *y
) {
    int64_t groups = layer->groups, outputs = layer->panels * COLUMNS;
    for (int64_t group = 0; group < groups; group += CHUNK) {
        int64_t count = least(CHUNK, groups - group);
        for (int64_t panel = first_panel; panel < last_panel; panel++) {
            const Weights *w = (const Weights *)layer->weights + panel * groups + group;
            for (int64_t top = 0; top < rows; top += ROWS) {
                floats totals[ROWS][2];
                // Weights come from main memory, so the next panel is fetched while this one is in use.
                const char *next = (const char *)(w + groups) + top * 2 * 64;
                UNROLL for (int line = 0; line < 2 * ROWS; line++) _mm_prefetch(next + 64 * line, _MM_HINT_T1);
                multiply(x + top / ROWS * groups + group, w, count, totals);
                EACH_OF_TILE(row, half) {
                    if (top + row >= rows) continue;
                    int64_t column = panel * COLUMNS + 8 * half;
                    float *to = y + (top + row) * outputs + column;
                    floats before = load(group ? to : layer->bias + column);
                    if (layer->adds && !group) before += load(to);
                    _mm256_storeu_ps(to, _mm256_fmadd_ps(totals[row][half], load(layer->steps + column), before));
                }
            }
        }
    }
}
