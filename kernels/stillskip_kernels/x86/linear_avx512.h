// An int8 linear layer on VNNI, whose 32-bit sums let a whole row share one scale and stay in registers.
#include "linear.h"

#define VECTORS 3  // to a row of the tile: the most that the registers hold
#define PANEL (VECTORS * LANES)
#define TASK_PANELS 4
#define EACH_SUM(row, n) UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int n = 0; n < VECTORS; n++)

// The first group holds the whole row's step.
static void round_row(const float *x, const float *gain, const float *shift, int64_t groups, Inputs *to, int row) {
    floats8 values[groups][8], peak = all8(1e-12f);
    for (int64_t group = 0; group < groups; group++) {
        floats8 mixed[8];
        mix(x + group * GROUP, gain + group * GROUP, shift + group * GROUP, mixed);
        UNROLL for (int n = 0; n < 8; n++) peak = _mm256_max_ps(peak, magnitude(values[group][n] = mixed[n]));
    }
    floats8 step = widest(peak) / 127, inverse = 1 / step;
    for (int64_t group = 0; group < groups; group++) store_levels(values[group], inverse, to[group].levels[row]);
    to->steps[row] = step[0];
}

// One tile of ROWS rows, of which `rows` are stored. A panel is where its sums begin, which cancels the inputs' 128,
// and then its levels quad by quad. `next` is fetched meanwhile, `lines` for every group, since weights come from main
// memory.
static void multiply(
    const Layer *layer, const Inputs *x, int64_t rows, int64_t panel, const ints *next, int64_t lines, float *y
) {
    const int64_t groups = layer->groups, outputs = layer->panels * PANEL, column = panel * PANEL;
    const ints *w = (const ints *)layer->weights + panel * (1 + groups * QUADS) * VECTORS;
    ints sums[ROWS][VECTORS];
    EACH_SUM(row, n) sums[row][n] = w[n];
    for (int64_t group = 0; group < groups; group++) {
        UNROLL for (int n = 0; n < VECTORS; n++) __builtin_prefetch(y + group % ROWS * outputs + column + n * LANES, 1);
        for (int64_t line = 0; line < lines; line++) _mm_prefetch(next++, _MM_HINT_T1);
        _Pragma("GCC unroll 2") for (int quad = 0; quad < QUADS; quad++) {
            w += VECTORS;
            EACH_SUM(row, n) DOT(sums[row][n], _mm512_set1_epi32(x[group].levels[row][quad]), w[n]);
        }
    }
    EACH_SUM(row, n) {
        if (row >= rows) continue;
        const int64_t at = column + n * LANES;
        const floats sum = _mm512_cvtepi32_ps(sums[row][n]) * x->steps[row];
        floats result = _mm512_fmadd_ps(sum, load(layer->steps + at), load(layer->bias + at));
        float *to = y + row * outputs + at;
        if (layer->adds) result += load(to);
        _mm512_storeu_ps(to, result);
    }
}

static void multiply_block(
    const Layer *layer, const Inputs *x, int64_t rows, int64_t first_panel, int64_t last_panel, float *y
) {
    const int64_t groups = layer->groups, size = (1 + groups * QUADS) * VECTORS, outputs = layer->panels * PANEL;
    const int64_t lines = parts(QUADS * VECTORS, parts(rows, ROWS));  // so that the tiles fetch a whole panel
    for (int64_t panel = first_panel; panel < last_panel; panel++) {
        const ints *next = (const ints *)layer->weights + (panel + 1) * size;
        for (int64_t top = 0; top < rows; top += ROWS, next += lines * groups)
            multiply(layer, x + top / ROWS * groups, rows - top, panel, next, lines, y + top * outputs);
    }
}
