// An int8 linear layer: rounds every input row, then shares blocks of the product among the threads.
//
// Each instruction set's header gives PANEL, TASK_PANELS, `round_row` and `multiply_block`.
#ifdef TARGET_AVX512
#include "linear_avx512.h"
#else
#include "linear_avx2.h"
#endif

// `rows` is a multiple of ROWS. `scratch` has room for [rows / ROWS][groups] of Inputs.
void linear(
    int64_t groups, int64_t panels, const float *gain, const float *shift, const void *weights, const float *steps,
    const float *bias, const float *x, int64_t rows, Inputs *scratch, float *y, int64_t threads
) {
    const Layer layer = {groups, panels, weights, steps, bias};
    int64_t across = parts(panels, TASK_PANELS);
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(dynamic, 16)
        for (int64_t row = 0; row < rows; row++)
            round_row(x + row * groups * GROUP, gain, shift, groups, scratch + row / ROWS * groups, row % ROWS);
#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < parts(rows, TASK_ROWS) * across; task++) {
            int64_t top = task / across * TASK_ROWS, panel = task % across * TASK_PANELS;
            multiply_block(
                &layer, scratch + top / ROWS * groups, least(TASK_ROWS, rows - top), panel,
                least(panel + TASK_PANELS, panels), y + top * panels * PANEL
            );
        }
    }
}
