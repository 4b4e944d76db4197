// An int8 linear layer on VNNI, whose 32-bit sums let a whole row share one scale and stay in registers.
#include "rounding.h"

#define VECTORS 3  // to a row of the tile: the most that the registers hold
#define PANEL (VECTORS * LANES)
#define TASK_ROWS 128
#define TASK_PANELS 4
#define LINES (QUADS * VECTORS * ROWS / TASK_ROWS)  // so that a task fetches a whole panel
#define EACH_SUM(row, n) UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int n = 0; n < VECTORS; n++)

// One group of ROWS input rows. The first group holds the value of a level in each row.
typedef struct {
    uint32_t levels[ROWS][QUADS];
    float steps[ROWS];
} Inputs;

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

// `w` is one panel: where its sums begin, which cancels the inputs' 128, and then its levels quad by quad.
// `next` is fetched meanwhile, LINES for every group, since weights come from main memory.
static void multiply(
    const Inputs *x, const ints *w, const ints *next, int64_t groups, const float *steps, const float *bias, float *y,
    int64_t outputs
) {
    ints sums[ROWS][VECTORS];
    EACH_SUM(row, n) sums[row][n] = w[n];
    for (int64_t group = 0; group < groups; group++) {
        UNROLL for (int n = 0; n < VECTORS; n++) __builtin_prefetch(y + group % ROWS * outputs + n * LANES, 1);
        UNROLL for (int line = 0; line < LINES; line++) _mm_prefetch(next++, _MM_HINT_T1);
        _Pragma("GCC unroll 2") for (int quad = 0; quad < QUADS; quad++) {
            w += VECTORS;
            EACH_SUM(row, n) DOT("vpdpbusd", sums[row][n], x[group].levels[row][quad], w[n]);
        }
    }
    EACH_SUM(row, n) {
        floats sum = _mm512_cvtepi32_ps(sums[row][n]) * x->steps[row];
        floats result = _mm512_fmadd_ps(sum, load(steps + n * LANES), load(bias + n * LANES));
        _mm512_storeu_ps(y + row * outputs + n * LANES, result);
    }
}

// `rows` is a multiple of ROWS. `scratch` has room for [rows / ROWS][groups] of Inputs.
void linear(
    int64_t groups, int64_t panels, const float *gain, const float *shift, const ints *weights, const float *steps,
    const float *bias, const float *x, int64_t rows, Inputs *scratch, float *y, int64_t threads
) {
    int64_t across = parts(panels, TASK_PANELS), size = (1 + groups * QUADS) * VECTORS, outputs = panels * PANEL;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(dynamic, 16)
        for (int64_t row = 0; row < rows; row++)
            round_row(x + row * groups * GROUP, gain, shift, groups, scratch + row / ROWS * groups, row % ROWS);
#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < parts(rows, TASK_ROWS) * across; task++) {
            int64_t top = task / across * TASK_ROWS, first = task % across * TASK_PANELS;
            for (int64_t panel = first; panel < least(first + TASK_PANELS, panels); panel++)
                for (int64_t row = top; row < least(top + TASK_ROWS, rows); row += ROWS) {
                    const ints *w = weights + panel * size, *next = w + size + (row - top) / ROWS * LINES * groups;
                    int64_t column = panel * PANEL;
                    multiply(
                        scratch + row / ROWS * groups, w, next, groups, steps + column, bias + column,
                        y + row * outputs + column, outputs
                    );
                }
        }
    }
}
