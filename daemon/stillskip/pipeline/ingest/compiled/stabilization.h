// How far a camera has shaken, and whether it is going somewhere. The reference is stabilization.py.
#pragma once
#include "thumbnails.h"

// Of a spectrum: frequencies down and across. A row holds the real parts, and from IMAGINARY on the others.
enum { WAVES_DOWN = 2 * HIGHEST_FREQUENCY + 1, WAVES_ACROSS = HIGHEST_FREQUENCY + 1, IMAGINARY = 20, WAVE_ROW = 40 };
enum { OFFSETS = 2 * LONGEST_SHIFT + 1 };
_Static_assert((int)WAVES_ACROSS <= IMAGINARY, "a row of a spectrum is too short");

typedef float Spectrum[WAVES_DOWN][WAVE_ROW];

// Those that go down have the cosines first, and then the sines.
static float forward_across[SIDE][WAVE_ROW], forward_down[2][WAVES_DOWN][SIDE];
static float back_across[WAVE_ROW][OFFSETS], back_down[2][OFFSETS][WAVES_DOWN];

static void prepare_waves(void) {
    const double turn = 2 * M_PI / SIDE;
    for (int wave = 0; wave < WAVES_DOWN; wave++) {
        const int frequency = wave - HIGHEST_FREQUENCY;
        for (int place = 0; place < SIDE; place++) {
            double taper = sin(M_PI * (place + 1) / (SIDE + 1)), angle = -turn * frequency * place;
            forward_down[0][wave][place] = taper * cos(angle);
            forward_down[1][wave][place] = taper * sin(angle);
            if (frequency < 0) continue;
            forward_across[place][frequency] = taper * cos(angle);
            forward_across[place][IMAGINARY + frequency] = taper * sin(angle);
        }
        for (int offset = 0; offset < OFFSETS; offset++) {
            double weight = frequency ? 1 : 0.5, angle = turn * frequency * (offset - LONGEST_SHIFT);
            back_down[0][offset][wave] = cos(angle);
            back_down[1][offset][wave] = sin(angle);
            if (frequency < 0) continue;
            back_across[frequency][offset] = weight * cos(angle);
            back_across[IMAGINARY + frequency][offset] = -weight * sin(angle);  // only the real part is wanted
        }
    }
}

// out[m] = (cosines + i sines)[m, k] @ rows[k], where `waves` holds the cosines and then the sines.
static inline void multiply_waves(float (*out)[WAVE_ROW], const float *waves, const float *rows, int m, int k) {
    float by_sines[m][WAVE_ROW];
    multiply(*out, waves, rows, m, k, WAVE_ROW);
    multiply(*by_sines, waves + m * k, rows, m, k, WAVE_ROW);
    for (int row = 0; row < m; row++)
        for (int wave = 0; wave < IMAGINARY; wave++) {
            out[row][wave] -= by_sines[row][IMAGINARY + wave];
            out[row][IMAGINARY + wave] += by_sines[row][wave];
        }
}

static float sum_of(const float *plane) {
    float columns[SIDE] = {0};
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) columns[x] += plane[y * SIDE + x];
    double sum = 0;
    for (int x = 0; x < SIDE; x++) sum += columns[x];
    return sum;
}

static void measure_spectrum(Spectrum out, const float *brightness) {
    const float mean = sum_of(brightness) / SPOTS;
    float centred[SPOTS], across[SIDE * WAVE_ROW];
    for (int spot = 0; spot < SPOTS; spot++) centred[spot] = brightness[spot] - mean;
    multiply(across, centred, *forward_across, SIDE, SIDE, WAVE_ROW);
    multiply_waves(out, **forward_down, across, WAVES_DOWN, SIDE);
    for (int row = 0; row < WAVES_DOWN; row++)
        for (int wave = 0; wave < WAVES_ACROSS; wave++) {
            float *real = &out[row][wave], *imaginary = real + IMAGINARY;
            float whitening = powf(*real * *real + *imaginary * *imaginary, WHITENING / 2) + 1;
            *real /= whitening;
            *imaginary /= whitening;
        }
}

static double vertex(double before, double peak, double after) {
    return fmin(1, fmax(-1, (after - before) / (2 * fmax(2 * peak - before - after, 1e-9))));
}

static Shift best_match(const Spectrum now, const Spectrum usual) {
    Spectrum product = {0};
    for (int row = 0; row < WAVES_DOWN; row++)
        for (int real = 0, imaginary = IMAGINARY; real < WAVES_ACROSS; real++, imaginary++) {
            product[row][real] = now[row][real] * usual[row][real] + now[row][imaginary] * usual[row][imaginary];
            product[row][imaginary] = now[row][imaginary] * usual[row][real] - now[row][real] * usual[row][imaginary];
        }
    float down[OFFSETS][WAVE_ROW], correlation[OFFSETS][OFFSETS];
    multiply_waves(down, **back_down, *product, OFFSETS, WAVES_DOWN);
    multiply(*correlation, *down, *back_across, OFFSETS, WAVE_ROW, OFFSETS);
    int row = 1, column = 1;
    for (int y = 1; y < OFFSETS - 1; y++)
        for (int x = 1; x < OFFSETS - 1; x++)
            if (correlation[y][x] > correlation[row][column]) row = y, column = x;
    const float peak = correlation[row][column];
    return (Shift){
        row - LONGEST_SHIFT + vertex(correlation[row - 1][column], peak, correlation[row + 1][column]),
        column - LONGEST_SHIFT + vertex(correlation[row][column - 1], peak, correlation[row][column + 1]),
    };
}

static inline double shift_length(Shift shift) { return hypot(shift.down, shift.across); }
static inline double shift_distance(Shift a, Shift b) { return hypot(a.down - b.down, a.across - b.across); }

static void block_errors(float *errors, const float *brightness, float gain, const float *usual) {
    Plane apart;
    for (int spot = 0; spot < SPOTS; spot++) apart[spot] = fabsf(brightness[spot] * gain - usual[spot]);
    block_means(errors, apart);
}

// Writes the blurred brightness, with the shift that it returns undone.
static Shift steady_brightness(float *out, const float *brightness, const float *usual, const Spectrum usual_spectrum) {
    const Shift none = {0, 0};
    blur(out, brightness, none);
    const float gain = (sum_of(usual) + 1) / (sum_of(out) + 1);
    float errors[BLOCK_COUNT], shifted_errors[BLOCK_COUNT];
    block_errors(errors, out, gain, usual);
    int wrong = 0, improved = 0, worsened = 0;
    for (int block = 0; block < BLOCK_COUNT; block++) wrong += errors[block] > (float)BLOCK_ERROR;
    if (wrong < LEAST_BLOCKS * BLOCK_COUNT) return none;

    Spectrum now;
    measure_spectrum(now, out);
    const Shift shift = best_match(now, usual_spectrum);
    if (shift_length(shift) < LEAST_SHIFT) return none;
    Plane shifted;
    blur(shifted, brightness, shift);
    block_errors(shifted_errors, shifted, gain, usual);
    for (int block = 0; block < BLOCK_COUNT; block++) {
        improved += shifted_errors[block] < 0.9f * errors[block] - 0.1f;
        worsened += errors[block] < 0.9f * shifted_errors[block] - 0.1f;
    }
    if (improved < LEAST_BLOCKS * BLOCK_COUNT || improved < worsened) return none;
    memcpy(out, shifted, sizeof shifted);
    return shift;
}

static inline bool out_of_view(int place, double offset) {
    return offset > 0 ? place >= SIDE - lrint(offset + 0.3) : place < lrint(0.3 - offset);
}

static void measure_zoom_pattern(float *restrict pattern, const float *brightness) {
    Plane squares;
    float outward[SIDE], across[SIDE];
    for (int place = 0; place < SIDE; place++) outward[place] = 2.0 * place / (SIDE - 1) - 1;
    for (int y = 0; y < SIDE; y++) {
        const int up = clamp_int(y - 1, 0, SIDE - 1), below = clamp_int(y + 1, 0, SIDE - 1);
        const float *line = brightness + y * SIDE;
        across[0] = line[1] - line[0], across[SIDE - 1] = line[SIDE - 1] - line[SIDE - 2];
        for (int x = 1; x < SIDE - 1; x++) across[x] = (line[x + 1] - line[x - 1]) / 2;
        for (int x = 0; x < SIDE; x++) {
            float down = (brightness[below * SIDE + x] - brightness[up * SIDE + x]) / (below - up);
            float slope = pattern[y * SIDE + x] = down * outward[y] + across[x] * outward[x];
            squares[y * SIDE + x] = slope * slope;
        }
    }
    const float norm = sum_of(squares) + SPOTS / 4;
    for (int spot = 0; spot < SPOTS; spot++) pattern[spot] /= norm;
}

// Where the camera has pointed at the latest updates, the newest first.
typedef struct {
    Shift shifts[PATH_STEPS + 1];
    int known;
    double zooms[2], sway;
} Path;

static void extend_path(Path *path, Shift shift, double zoom) {
    if (path->known > PATH_STEPS)
        path->sway = fmax(path->sway * SWAY_DECAY, shift_length(path->shifts[PATH_STEPS]));
    else
        path->known++;
    memmove(path->shifts + 1, path->shifts, PATH_STEPS * sizeof(Shift));
    path->shifts[0] = shift;
    path->zooms[1] = path->zooms[0], path->zooms[0] = zoom;
}

static bool leaves(const Path *path, int steps) {
    const Shift *shifts = path->shifts;
    if (path->known <= steps || shift_length(shifts[0]) < 1.5 * path->sway + PATH_LENGTH) return false;
    double distance = shift_distance(shifts[steps], shifts[0]), travelled = 0;
    for (int step = steps; step > 0; step--) travelled += shift_distance(shifts[step], shifts[step - 1]);
    bool one_jolt = shift_distance(shifts[steps], shifts[1]) < distance / 4;
    return distance > STRAIGHT * travelled && !one_jolt;
}

static bool zoomed(const Path *path, double spots) {
    return fmin(path->zooms[0], path->zooms[1]) > spots || fmax(path->zooms[0], path->zooms[1]) < -spots;
}

static bool may_be_moving(const Path *path) {
    for (int steps = 2; steps < PATH_STEPS; steps++)
        if (leaves(path, steps)) return true;
    return zoomed(path, ZOOM / 2);
}

static bool has_moved(const Path *path) { return leaves(path, PATH_STEPS) || zoomed(path, ZOOM); }
