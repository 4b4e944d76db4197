// The thumbnail, the filters that work on it, and its place under the cells. The reference is thumbnails.py.
#pragma once
#include "samples.h"

enum { SPOTS = SIDE * SIDE, BLOCK_SIDE = SIDE / BLOCKS, BLOCK_COUNT = BLOCKS * BLOCKS };
enum { LONGEST_SHIFT = REACH + 1, BLUR_RADIUS = 4, BLUR_REACH = LONGEST_SHIFT + BLUR_RADIUS };
_Static_assert(SIDE == LANES && BLOCK_COUNT == LANES, "a row of spots, and the blocks, are sorted as lanes");

typedef float Plane[SPOTS];
typedef struct {
    Plane planes[3];
} Thumbnail;
typedef struct {
    double down, across;
} Shift;

// For one shift: `weights[BLUR_REACH + d][i]` is the share of place i that comes from place i + d.
typedef struct {
    int first, last;  // the d that have any weight
    float weights[2 * BLUR_REACH + 1][SIDE];
} Blur;

static Blur blurs[2 * LONGEST_SHIFT * SHIFT_STEPS + 1];
static float enlarge_down[SIDE][BLOCKS], enlarge_across[BLOCKS][SIDE];

static void prepare_blur(Blur *blur, double shift) {
    blur->first = (int)fmin(0, rint(shift)) - BLUR_RADIUS;
    blur->last = (int)fmax(0, rint(shift)) + BLUR_RADIUS;
    for (int place = 0; place < SIDE; place++) {
        double middle = fmin(fmax(place + shift, 0), SIDE - 1), weights[2 * BLUR_REACH + 1] = {0}, total = 0;
        for (int d = blur->first; d <= blur->last; d++) {
            double distance = (middle - place - d) / BLUR_SPOTS;
            bool inside = place + d >= 0 && place + d < SIDE;
            total += weights[BLUR_REACH + d] = inside ? exp(-fmin(distance * distance / 2, 20)) : 0;
        }
        for (int d = 0; d <= 2 * BLUR_REACH; d++) blur->weights[d][place] = weights[d] / total;
    }
}

static void prepare_filters(void) {
    const int longest = LONGEST_SHIFT * SHIFT_STEPS;
    for (int steps = -longest; steps <= longest; steps++)
        prepare_blur(&blurs[longest + steps], (double)steps / SHIFT_STEPS);
    for (int place = 0; place < SIDE; place++)
        for (int block = 0; block < BLOCKS; block++) {
            float among_blocks = clamp((place + 0.5f) / BLOCK_SIDE - 0.5f, 0, BLOCKS - 1);
            enlarge_down[place][block] = enlarge_across[block][place] = most(0, 1 - fabsf(among_blocks - block));
        }
}

// The share of spot `spot` that value `index` of `length` covers.
static inline float coverage(int spot, int index, int length) {
    return (least((index + 1) * SIDE, (spot + 1) * length) - most(index * SIDE, spot * length)) / length;
}

// Adds one line of a colour, with 2 x 2 samples as one if `pooled` is 2.
static void add_line(float *restrict sums, const uint8_t *line, int stride, int width, int pooled, float weight) {
    if (pooled == 1)
        for (int x = 0; x < width; x++) sums[x] += weight * line[x];
    else
        for (int x = 0; x < width; x++)
            sums[x] += weight / 4 * (line[2 * x] + line[2 * x + 1] + line[stride + 2 * x] + line[stride + 2 * x + 1]);
}

static void resize_line(float *restrict spots, const float *line, int width) {
    for (int spot = 0; spot < SIDE; spot++) {
        spots[spot] = 0;
        for (int x = spot * width / SIDE; x * SIDE < (spot + 1) * width; x++)
            spots[spot] += coverage(spot, x, width) * line[x];
    }
}

// From one frame's samples.
static void make_thumbnail(Thumbnail *out, Grid grid, const uint8_t *rgb) {
    static const float mix[9] = PLANES;
    const int pooled = grid.side % 2 ? 1 : 2, stride = sample_width(grid);
    const int width = stride / pooled, height = grid.rows * grid.side / pooled;
    float colours[3][width], mixed[width];
    for (int row = 0; row < SIDE; row++) {
        memset(colours, 0, sizeof colours);
        for (int y = row * height / SIDE; y * SIDE < (row + 1) * height; y++)
            for (int colour = 0; colour < 3; colour++) {
                const uint8_t *line = rgb + colour * plane_size(grid) + (size_t)y * pooled * stride;
                add_line(colours[colour], line, stride, width, pooled, coverage(row, y, height));
            }
        for (int plane = 0; plane < 3; plane++) {
            const float *share = mix + 3 * plane;
            float *spots = out->planes[plane] + row * SIDE, *line = width == SIDE ? spots : mixed;
            for (int x = 0; x < width; x++)
                line[x] = share[0] * colours[0][x] + share[1] * colours[1][x] + share[2] * colours[2][x];
            if (width != SIDE) resize_line(spots, line, width);
        }
    }
}

// `out` may be `plane`.
static void blur(float *out, const float *plane, Shift shift) {
    const Blur *unshifted = &blurs[LONGEST_SHIFT * SHIFT_STEPS];
    const Blur *down = unshifted + lrint(shift.down * SHIFT_STEPS);
    const Blur *across = unshifted + lrint(shift.across * SHIFT_STEPS);
    float padded[SIDE + 2 * BLUR_REACH][SIDE + 2 * BLUR_REACH] = {0}, lines[SIDE + 2 * BLUR_REACH][SIDE] = {0};
    for (int y = 0; y < SIDE; y++) memcpy(&padded[BLUR_REACH + y][BLUR_REACH], plane + y * SIDE, SIDE * sizeof(float));
    for (int y = BLUR_REACH; y < BLUR_REACH + SIDE; y++) {
        float sums[SIDE] = {0};
        for (int d = BLUR_REACH + across->first; d <= BLUR_REACH + across->last; d++)
            for (int x = 0; x < SIDE; x++) sums[x] += across->weights[d][x] * padded[y][x + d];
        memcpy(lines[y], sums, sizeof sums);
    }
    for (int y = 0; y < SIDE; y++) {
        float sums[SIDE] = {0};
        for (int d = BLUR_REACH + down->first; d <= BLUR_REACH + down->last; d++)
            for (int x = 0; x < SIDE; x++) sums[x] += down->weights[d][y] * lines[y + d][x];
        memcpy(out + y * SIDE, sums, sizeof sums);
    }
}

static inline float relit_brightness(float brightness, float gain) {
    return brightness * gain + (float)DARK * (gain - 1);
}

static void relight(Thumbnail *picture, float gain) {
    for (int spot = 0; spot < SPOTS; spot++) {
        picture->planes[0][spot] = relit_brightness(picture->planes[0][spot], gain);
        picture->planes[1][spot] *= gain;
        picture->planes[2][spot] *= gain;
    }
}

static void block_means(float *means, const float *plane) {
    for (int row = 0; row < BLOCKS; row++) {
        float sums[SIDE] = {0};
        for (int y = row * BLOCK_SIDE; y < (row + 1) * BLOCK_SIDE; y++)
            for (int x = 0; x < SIDE; x++) sums[x] += plane[y * SIDE + x];
        for (int column = 0; column < BLOCKS; column++) {
            float sum = 0;
            for (int x = 0; x < BLOCK_SIDE; x++) sum += sums[column * BLOCK_SIDE + x];
            means[row * BLOCKS + column] = sum / (BLOCK_SIDE * BLOCK_SIDE);
        }
    }
}

static void enlarge(float *plane, const float *blocks) {
    float wide[BLOCKS * SIDE];
    multiply(wide, blocks, *enlarge_across, BLOCKS, BLOCKS, SIDE);
    multiply(plane, *enlarge_down, wide, SIDE, BLOCKS, SIDE);
}

static void halve(float *restrict half, const float *plane) {
    for (int y = 0; y < SIDE / 2; y++) {
        const float *upper = plane + 2 * y * SIDE, *lower = upper + SIDE;
        for (int x = 0; x < SIDE / 2; x++)
            half[y * SIDE / 2 + x] = (upper[2 * x] + lower[2 * x] + upper[2 * x + 1] + lower[2 * x + 1]) / 4;
    }
}

static void double_size(float *restrict plane, const float *half) {
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE / 2; x++)
            plane[y * SIDE + 2 * x] = plane[y * SIDE + 2 * x + 1] = half[y / 2 * SIDE / 2 + x];
    blur(plane, plane, (Shift){0, 0});
}

// The largest value within three spots, or with a `sign` of -1 the smallest.
static void nearby_extreme(float *restrict out, const float *plane, float sign) {
    enum { NEAR = 3 };
    float lines[SIDE][SIDE + 2 * NEAR];
    for (int y = 0; y < SIDE; y++) {
        float *line = lines[y] + NEAR;
        for (int x = 0; x < SIDE; x++) line[x] = -INFINITY;
        for (int d = -NEAR; d <= NEAR; d++) {
            const float *other = plane + clamp_int(y + d, 0, SIDE - 1) * SIDE;
            for (int x = 0; x < SIDE; x++) line[x] = most(line[x], sign * other[x]);
        }
        for (int d = 1; d <= NEAR; d++) line[-d] = line[SIDE - 1 + d] = -INFINITY;
    }
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) {
            float largest = lines[y][x];
            for (int d = 1; d <= 2 * NEAR; d++) largest = most(largest, lines[y][x + d]);
            out[y * SIDE + x] = sign * largest;
        }
}

// A bit for each place along one axis that reaches into cell `index` of `count`.
static uint64_t places_under(int index, int count, double offset, double margin) {
    const float start = index * ((double)SIDE / count), end = (index + 1) * ((double)SIDE / count);
    const float after = offset + 1 + margin, before = offset - margin;
    uint64_t places = 0;
    for (int place = 0; place < SIDE; place++)
        places |= (uint64_t)((place + after > start) & (place + before < end)) << place;
    return places;
}

static void touched_cells(bool *cells, Grid grid, const bool *spots, Shift shift, double margin) {
    uint64_t across[grid.columns];
    for (int column = 0; column < grid.columns; column++)
        across[column] = places_under(column, grid.columns, shift.across, margin);
    for (int row = 0; row < grid.rows; row++) {
        uint64_t down = places_under(row, grid.rows, shift.down, margin), places = 0;
        uint8_t any[SIDE] = {0};
        for (int y = 0; y < SIDE; y++)
            if (down >> y & 1)
                for (int x = 0; x < SIDE; x++) any[x] |= ((const uint8_t *)spots)[y * SIDE + x];
        for (int x = 0; x < SIDE; x++) places |= (uint64_t)any[x] << x;
        for (int column = 0; column < grid.columns; column++)
            cells[row * grid.columns + column] = places & across[column];
    }
}

// Whether a cell or one of its neighbours is among `cells`.
static bool is_around(Grid grid, const bool *cells, int cell) {
    bool found = false;
    for (int down = -1; down <= 1; down++)
        for (int across = -1; across <= 1; across++) {
            int row = clamp_int(cell / grid.columns + down, 0, grid.rows - 1);
            found |= cells[row * grid.columns + clamp_int(cell % grid.columns + across, 0, grid.columns - 1)];
        }
    return found;
}

static inline int cell_over(int place, int count, double offset) {
    return clamp_int((place + 0.5f + (float)offset) * count / SIDE, 0, count - 1);
}

// Adds the spots whose middles lie under `cells`.
static void add_spots_under(bool *spots, Grid grid, const bool *cells, Shift shift) {
    int columns[SIDE];
    for (int x = 0; x < SIDE; x++) columns[x] = cell_over(x, grid.columns, shift.across);
    for (int y = 0; y < SIDE; y++) {
        const bool *row = cells + cell_over(y, grid.rows, shift.down) * grid.columns;
        for (int x = 0; x < SIDE; x++) spots[y * SIDE + x] |= row[columns[x]];
    }
}
