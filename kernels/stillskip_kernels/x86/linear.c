// An int8 linear layer: rounds every input row, then shares blocks of the product among the threads.
//
// Each instruction set's header gives PANEL, TASK_PANELS, `round_row` and `multiply_block`.
#ifdef TARGET_AVX512
#include "linear_avx512.h"
#else
#include "linear_avx2.h"
#endif
#include "prologue.h"

// Rows of `x` are `stride` apart. `scratch` has room for [parts(rows, ROWS)][groups] of Inputs.
void linear(
    int64_t groups, int64_t panels, const float *gain, const float *shift, const void *weights, const float *steps,
    const float *bias, int64_t prologue_kind, const float *eps, const float *x, int64_t rows, int64_t stride,
    Inputs *scratch, float *y, int64_t adds, int64_t threads
) {
    const Layer layer = {groups, panels, weights, steps, bias, adds};
    // Blocks of rows are of one size, since a short last one would fetch all the weights for little.
    const int64_t across = parts(panels, TASK_PANELS), down = parts(rows, TASK_ROWS);
    const int64_t block = parts(parts(rows, down), ROWS) * ROWS;
#pragma omp parallel num_threads(threads)
    {
        float prepared[groups * GROUP];
#pragma omp for schedule(dynamic, ROWS)
        for (int64_t row = 0; row < parts(rows, ROWS) * ROWS; row++) {
            const float *given = x + least(row, rows - 1) * stride;
            const float *own = prologue(prologue_kind, *eps, given, groups * GROUP, prepared);
            round_row(own, gain, shift, groups, scratch + row / ROWS * groups, row % ROWS);
        }
#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < parts(rows, block) * across; task++) {
            int64_t top = task / across * block, panel = task % across * TASK_PANELS;
            multiply_block(
                &layer, scratch + top / ROWS * groups, least(block, rows - top), panel,
                least(panel + TASK_PANELS, panels), y + top * panels * PANEL
            );
        }
    }
}
