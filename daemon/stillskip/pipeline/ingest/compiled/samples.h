// A step's samples, and how much each cell differs from earlier ones. The reference is samples.py.
#pragma once
#include "common.h"

enum { MAX_CHANNELS = 6 };  // the colours of a step's two frames

// The model's cells. Samples are uint8 [channels, rows * side, columns * side].
// A cell is so many patches `across`, or 1 if it is always recomputed whole.
typedef struct {
    int rows, columns, side, across, channels;
} Grid;

typedef struct {
    float of[MAX_CHANNELS];
} Means;

typedef struct {
    uint8_t *values;
    Means *means;  // per cell
} Samples;

static inline int cell_count(Grid grid) { return grid.rows * grid.columns; }
static inline int patch_count(Grid grid) { return grid.across * grid.across; }  // of a cell
static inline int sample_width(Grid grid) { return grid.columns * grid.side; }
static inline size_t plane_size(Grid grid) { return (size_t)cell_count(grid) * grid.side * grid.side; }

// Where a channel of a row of cells begins.
static inline size_t band_offset(Grid grid, int channel, int row) {
    return channel * plane_size(grid) + (size_t)row * grid.side * sample_width(grid);
}

static void measure_means(Grid grid, const uint8_t *values, Means *means) {
    const int width = sample_width(grid), side = grid.side;
    uint16_t sums[width];
    for (int channel = 0; channel < grid.channels; channel++)
        for (int row = 0; row < grid.rows; row++) {
            const uint8_t *band = values + band_offset(grid, channel, row);
            memset(sums, 0, sizeof sums);
            for (int y = 0; y < side; y++)
                for (int x = 0; x < width; x++) sums[x] += band[y * width + x];
            for (int column = 0; column < grid.columns; column++) {
                int sum = 0;
                for (int x = 0; x < side; x++) sum += sums[column * side + x];
                means[row * grid.columns + column].of[channel] = (float)sum / (side * side);
            }
        }
}

// Raises `peaks[x]` to the largest sum of differences in a 2 x 2 window that begins in column x.
static void raise_peaks(const uint8_t *now, const uint8_t *earlier, const float *gains, int width, int side,
                        float *restrict peaks) {
    float above[width], pairs[width];
    for (int x = 0; x < width; x++) above[x] = fabsf(earlier[x] * gains[x] - now[x]);
    for (int y = 1; y < side; y++) {
        for (int x = 0; x < width; x++) {
            float difference = fabsf(earlier[y * width + x] * gains[x] - now[y * width + x]);
            pairs[x] = difference + above[x];
            above[x] = difference;
        }
        for (int x = 0; x < width - 1; x++) peaks[x] = most(peaks[x], pairs[x + 1] + pairs[x]);
    }
}

static void score_cells(Grid grid, Samples now, Samples earlier, float *scores) {
    const int width = sample_width(grid), side = grid.side;
    float gains[width], peaks[width];
    for (int row = 0; row < grid.rows; row++) {
        const int first = row * grid.columns;
        memset(peaks, 0, sizeof peaks);
        for (int channel = 0; channel < grid.channels; channel++) {
            for (int column = 0; column < grid.columns; column++) {
                int cell = first + column;
                float gain = (now.means[cell].of[channel] + 1) / (earlier.means[cell].of[channel] + 1);
                for (int x = 0; x < side; x++) gains[column * side + x] = gain;
            }
            size_t band = band_offset(grid, channel, row);
            raise_peaks(now.values + band, earlier.values + band, gains, width, side, peaks);
        }
        for (int column = 0; column < grid.columns; column++) {
            float peak = 0;
            for (int x = 0; x < side - 1; x++) peak = most(peak, peaks[column * side + x]);
            scores[first + column] = peak / 4;
        }
    }
}

static inline size_t patch_offset(Grid grid, int channel, int cell, int patch) {
    const int side = grid.side / grid.across;
    const size_t corner = band_offset(grid, channel, cell / grid.columns) + cell % grid.columns * grid.side;
    return corner + (patch / grid.across * sample_width(grid) + patch % grid.across) * side;
}

typedef struct {
    float score, brightness;  // without any gain; how far its mean has moved
} PatchScore;

static PatchScore score_patch(Grid grid, Samples now, Samples earlier, int cell, int patch) {
    const int side = grid.side / grid.across, width = sample_width(grid);
    PatchScore found = {0, 0};
    for (int channel = 0; channel < grid.channels; channel++) {
        const size_t corner = patch_offset(grid, channel, cell, patch);
        int sum = 0, apart[side][side];
        for (int y = 0; y < side; y++)
            for (int x = 0; x < side; x++) {
                const int difference = now.values[corner + y * width + x] - earlier.values[corner + y * width + x];
                sum += difference, apart[y][x] = abs(difference);
                if (!y || !x) continue;
                const int window = apart[y][x] + apart[y][x - 1] + apart[y - 1][x] + apart[y - 1][x - 1];
                found.score = most(found.score, window / 4.f);
            }
        found.brightness = most(found.brightness, (float)abs(sum) / (side * side));
    }
    return found;
}

// It leaves the means as they were.
static void copy_patch(Grid grid, Samples target, Samples source, int cell, int patch) {
    const int side = grid.side / grid.across;
    for (int channel = 0; channel < grid.channels; channel++) {
        size_t at = patch_offset(grid, channel, cell, patch);
        for (int y = 0; y < side; y++, at += sample_width(grid)) memcpy(target.values + at, source.values + at, side);
    }
}
