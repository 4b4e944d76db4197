// Decides which cells of a step to recompute. The reference is detector.py.
#pragma once
#include "background.h"

enum { SCENE_BLOCKS = SCENE_SIDE * SCENE_SIDE };

typedef struct {
    float blocks[MAX_CHANNELS][SCENE_BLOCKS];
    double contrast;
} Scene;

// A scene that cells attended to, without its exposure, and how the latest step compares with it.
typedef struct {
    Scene scene;
    int cells;  // that remember it
    double drift;
    bool ghost;
} Remembered;

typedef struct {
    bool whole;  // all of it is watched
    int block;
    float noise[NOISE_STEPS], keyframe_noise[NOISE_KEYFRAMES];
    Means scene_means;  // of the last step, without its exposure
    // As it was last encoded.
    double exposure, encoded_at, exposure_off_since;
    bool encoded_moving, owed;
    int remembered;
} Cell;

typedef struct {
    Grid grid;
    Cell *cells;
    Remembered *remembered;  // room for one per cell, of which the first `scenes` have been used
    int scenes, blocks, block_cells[SCENE_BLOCKS];
    bool fresh;  // nothing has been encoded yet
    uint64_t steps_heard, keyframes_heard;
    double moved_at;
    Samples previous, encoded;
    Scene previous_scene;
    double previous_exposure;
} Detector;

// What is known of the step in hand.
typedef struct {
    Samples samples;
    const Verdict *verdicts;
    double seconds, exposure;
    bool settled;
    Scene scene;
} Step;

// The masks are per cell, but for `patches`.
typedef struct {
    bool *recompute, *changed, *moved, *patient, *patches;
    double drift;  // since the step before, if this one is done on credit, and else 0
} Choice;

static void begin_detector(Detector *detector) {
    const Grid grid = detector->grid;
    int numbers[SCENE_BLOCKS] = {0};  // from 1, for the blocks that have a cell
    for (int cell = 0; cell < cell_count(grid); cell++) {
        int row = cell / grid.columns * SCENE_SIDE / grid.rows, column = cell % grid.columns * SCENE_SIDE / grid.columns;
        int *number = &numbers[row * SCENE_SIDE + column];
        if (!*number) *number = ++detector->blocks;
        detector->cells[cell].block = *number - 1;
        detector->block_cells[*number - 1]++;
    }
    detector->fresh = true;
    detector->moved_at = -INFINITY;
}

static inline bool is_excused(Verdict verdict) { return verdict.expected && verdict.dynamic; }

static void pool(Scene *scene, const Detector *detector, const Means *means) {
    memset(scene->blocks, 0, sizeof scene->blocks);
    for (int cell = 0; cell < cell_count(detector->grid); cell++) {
        const int block = detector->cells[cell].block;
        for (int channel = 0; channel < detector->grid.channels; channel++)
            scene->blocks[channel][block] += means[cell].of[channel] / detector->block_cells[block];
    }
}

static double measure_contrast(const Detector *detector, const Means *means) {
    Scene scene;
    pool(&scene, detector, means);
    double sum = 0;
    for (int channel = 0; channel < detector->grid.channels; channel++) {
        const float *blocks = scene.blocks[channel];
        double mean = 0, variance = 0;
        for (int block = 0; block < detector->blocks; block++) mean += blocks[block];
        mean /= detector->blocks;
        for (int block = 0; block < detector->blocks; block++) variance += (blocks[block] - mean) * (blocks[block] - mean);
        sum += sqrt(variance / detector->blocks);
    }
    return sum / detector->grid.channels;
}

// The most by which a channel of `now` differs from `then` times `gain`.
static double means_apart(Grid grid, Means now, Means then, double gain) {
    double apart = 0;
    for (int channel = 0; channel < grid.channels; channel++)
        apart = fmax(apart, fabs(now.of[channel] - then.of[channel] * gain));
    return apart;
}

static double measure_exposure(const Detector *detector, const Means *means) {
    const int cells = cell_count(detector->grid), channels = detector->grid.channels;
    double votes[cells], sum = 0;
    int lit = 0;
    for (int cell = 0; cell < cells; cell++) {
        float now = 0, then = 0;
        for (int channel = 0; channel < channels; channel++)
            now += means[cell].of[channel], then += detector->encoded.means[cell].of[channel];
        if (least(now, then) > DARK * channels) votes[lit++] = detector->cells[cell].exposure + logf(now / then);
        sum += detector->cells[cell].exposure;
    }
    return lit ? (ranked(votes, lit, lit / 2) + ranked(votes, lit, (lit - 1) / 2)) / 2 : sum / cells;
}

// What even the calm cells show right now.
static float shared_noise(const Detector *detector, const float *motion, const Verdict *verdicts) {
    double heard[cell_count(detector->grid)];
    int count = 0;
    for (int cell = 0; cell < cell_count(detector->grid); cell++)
        if (detector->cells[cell].whole && !verdicts[cell].dynamic) heard[count++] = motion[cell];
    return count ? fmin(ranked(heard, count, count / 4), THRESHOLD_FLOOR) : 0;
}

static bool above_noise(float score, const float *history, int length, float shared) {
    if (score <= THRESHOLD_FLOOR) return false;
    double values[length];
    for (int i = 0; i < length; i++) values[i] = history[i];
    return score > least(1.5f * most(ranked(values, length, length * 5 / 8), shared) + 2, THRESHOLD_CEILING);
}

static bool keyframes_differ(Detector *detector, Samples earlier, Samples later, const Verdict *verdicts) {
    const Grid grid = detector->grid;
    float scores[cell_count(grid)];
    score_cells(grid, later, earlier, scores);
    const float shared = shared_noise(detector, scores, verdicts);
    const int place = detector->keyframes_heard++ % NOISE_KEYFRAMES;
    bool differ = false;
    for (int cell = 0; cell < cell_count(grid); cell++) {
        const Verdict verdict = verdicts[cell];
        float *history = detector->cells[cell].keyframe_noise;
        history[place] = scores[cell];
        bool moved = !verdict.dynamic && above_noise(scores[cell], history, NOISE_KEYFRAMES, shared);
        bool relit = means_apart(grid, later.means[cell], earlier.means[cell], 1) > BRIGHTNESS;
        differ |= moved || ((relit || verdict.dynamic) && !verdict.expected);
    }
    return differ;
}

// Rule 1, for a cell's detail.
static void mark_changed_pixels(bool *changed, Detector *detector, const Step *step) {
    const int cells = cell_count(detector->grid);
    int excused = 0, dynamic = 0;
    for (int cell = 0; cell < cells; cell++)
        excused += is_excused(step->verdicts[cell]), dynamic += step->verdicts[cell].dynamic;
    if (excused == cells) return;
    float scores[cells], motion[cells], shared = 0;
    score_cells(detector->grid, step->samples, detector->encoded, scores);
    if (dynamic < cells) {
        score_cells(detector->grid, step->samples, detector->previous, motion);
        const int place = detector->steps_heard++ % NOISE_STEPS;
        for (int cell = 0; cell < cells; cell++) detector->cells[cell].noise[place] = motion[cell];
        shared = shared_noise(detector, motion, step->verdicts);
    }
    for (int cell = 0; cell < cells; cell++)
        if (step->verdicts[cell].dynamic)
            changed[cell] |= !step->verdicts[cell].expected && scores[cell] > THRESHOLD_FLOOR;
        else
            changed[cell] |= above_noise(scores[cell], detector->cells[cell].noise, NOISE_STEPS, shared);
}

// Rule 1 for a cell's brightness, and rule 2, whose cells are also `exposed`.
static void mark_changed_light(bool *changed, bool *exposed, Detector *detector, const Step *step) {
    for (int number = 0; number < cell_count(detector->grid); number++) {
        Cell *cell = &detector->cells[number];
        const Means now = step->samples.means[number], then = detector->encoded.means[number];
        const double gain = step->exposure - cell->exposure;
        const bool unexplained = means_apart(detector->grid, now, then, exp(gain)) > BRIGHTNESS;
        const bool off = means_apart(detector->grid, now, then, 1) > BRIGHTNESS;
        cell->exposure_off_since = off ? fmin(cell->exposure_off_since, step->seconds) : INFINITY;
        const bool overdue = step->seconds - cell->exposure_off_since >= EXPOSURE_GRACE_S;
        exposed[number] = off && (overdue || fabs(gain) > EXPOSURE_AT_ONCE) && !step->verdicts[number].expected;
        changed[number] |= exposed[number] || (unexplained && !step->verdicts[number].expected);
    }
}

typedef struct {
    float largest, rms;
} Distance;

// Between the blocks of `scene` and those of `earlier` times `gain`.
static Distance scenes_apart(const Detector *detector, const Scene *scene, const Scene *earlier, float gain) {
    float differences[SCENE_BLOCKS] = {0}, largest = 0, squares = 0;
    for (int channel = 0; channel < detector->grid.channels; channel++)
        for (int block = 0; block < SCENE_BLOCKS; block++) {
            float apart = earlier->blocks[channel][block] * gain - scene->blocks[channel][block];
            differences[block] = most(differences[block], fabsf(apart));
        }
    for (int block = 0; block < detector->blocks; block++)
        largest = most(largest, differences[block]), squares += differences[block] * differences[block];
    return (Distance){largest, sqrtf(squares / detector->blocks)};
}

static void compare_scenes(Remembered *remembered, const Detector *detector, const Step *step) {
    const float gain = exp(step->exposure);
    const Distance distance = scenes_apart(detector, &step->scene, &remembered->scene, gain);
    const double contrast = fmax(fmin(remembered->scene.contrast * gain, step->scene.contrast), FLAT);
    remembered->drift = distance.rms / contrast;
    remembered->ghost = distance.largest > fmin(GHOST_LEVELS, GHOST_CONTRASTS * contrast);
}

static double drift_of_step(const Detector *detector, const Step *step) {
    const Scene *before = &detector->previous_scene;
    const float gain = exp(step->exposure - detector->previous_exposure);
    const Distance distance = scenes_apart(detector, &step->scene, before, gain);
    return distance.rms / fmax(fmin(before->contrast, step->scene.contrast), FLAT) + LEAST_DRIFT;
}

// Rule 3. `owed` gets its cells, and those for which this scene would leave a ghost.
static void mark_drifted(Choice *choice, bool *owed, Detector *detector, const Step *step) {
    bool *changed = choice->changed;
    const bool any_changed = count_true(changed, cell_count(detector->grid));
    for (int scene = 0; scene < detector->scenes; scene++)
        if (detector->remembered[scene].cells) compare_scenes(&detector->remembered[scene], detector, step);
    for (int number = 0; number < cell_count(detector->grid); number++) {
        const Cell *cell = &detector->cells[number];
        const Remembered *scene = &detector->remembered[cell->remembered];
        const bool aftermath = cell->encoded_moving && step->seconds - cell->encoded_at >= AFTERMATH_S - 0.05;
        const bool patient = choice->patient[number] = any_changed && is_excused(step->verdicts[number]);
        bool drifted = scene->drift > (patient ? DYNAMIC_DRIFT_LIMIT : DRIFT_LIMIT);
        if (step->settled && !patient)
            drifted |= scene->ghost || cell->owed || (aftermath && scene->drift > AFTERMATH_DRIFT);
        changed[number] |= drifted;
        owed[number] = drifted || (scene->ghost && !patient);
    }
}

// At least one of the cell's.
static void mark_changed_patches(bool *patches, const Detector *detector, const Step *step, int cell) {
    const int count = patch_count(detector->grid);
    PatchScore found[count];
    float peak = 0;
    for (int patch = 0; patch < count; patch++) {
        found[patch] = score_patch(detector->grid, step->samples, detector->encoded, cell, patch);
        peak = most(peak, found[patch].score);
    }
    for (int patch = 0; patch < count; patch++) {
        const PatchScore own = found[patch];
        patches[patch] = own.score > THRESHOLD_FLOOR || own.brightness > BRIGHTNESS || own.score >= NEAR_PEAK * peak;
    }
}

// Rule 4.
static bool is_stale(const Detector *detector, const Step *step, int cell, double max_age_s) {
    const double encoded_at = detector->cells[cell].encoded_at;
    if (!step->verdicts[cell].dynamic) return step->seconds - encoded_at >= max_age_s;
    const double turn = (double)(cell * REFRESH_TURNS / cell_count(detector->grid)) / REFRESH_TURNS;
    return floor((step->seconds + 1e-6) / max_age_s - turn) > floor((encoded_at + 1e-6) / max_age_s - turn);
}

// An excused cell counts towards the scene as it last did.
static void measure_scene(Step *step, Detector *detector) {
    const float gain = exp(step->exposure);
    Means means[cell_count(detector->grid)];
    for (int cell = 0; cell < cell_count(detector->grid); cell++) {
        const bool excused = !detector->fresh && is_excused(step->verdicts[cell]);
        float *last = detector->cells[cell].scene_means.of;
        for (int channel = 0; channel < detector->grid.channels; channel++) {
            means[cell].of[channel] = excused ? last[channel] * gain : step->samples.means[cell].of[channel];
            last[channel] = means[cell].of[channel] / gain;
        }
    }
    pool(&step->scene, detector, means);
}

// `step` comes with its samples, verdicts, seconds and contrast. Call `commit` next.
static void choose(Choice *choice, Detector *detector, Step *step, double max_age_s, bool reuse) {
    const int cells = cell_count(detector->grid), per_cell = patch_count(detector->grid);
    bool exposed[cells], owed[cells];
    memset(choice->moved, detector->fresh, cells), memset(choice->patient, false, cells);
    step->exposure = detector->fresh ? 0 : measure_exposure(detector, step->samples.means);
    measure_scene(step, detector);
    if (!detector->fresh) {
        mark_changed_light(choice->moved, exposed, detector, step);
        mark_changed_pixels(choice->moved, detector, step);
        step->settled = count_true(choice->moved, cells) <= SETTLED_SHARE * cells;
    }
    memcpy(choice->changed, choice->moved, cells);
    if (!detector->fresh) mark_drifted(choice, owed, detector, step);
    const bool on_credit = per_cell > 1 && !detector->fresh && !step->settled;
    float scores[cells];
    if (on_credit) score_cells(detector->grid, step->samples, detector->encoded, scores);
    for (int number = 0; number < cells; number++) {
        Cell *cell = &detector->cells[number];
        bool *patches = choice->patches + number * per_cell;
        const bool stale = is_stale(detector, step, number, max_age_s), moved = choice->moved[number];
        bool whole = choice->recompute[number] = choice->changed[number] || stale;
        if (on_credit) {
            choice->patient[number] &= scores[number] > THRESHOLD_FLOOR;
            whole = stale || exposed[number] || (choice->patient[number] && choice->changed[number]);
            whole |= moved && fabs(step->exposure - cell->exposure) > PATCH_GAIN;
            cell->owed |= owed[number];
        }
        memset(patches, whole, per_cell);
        if (moved && !whole) mark_changed_patches(patches, detector, step, number);
    }
    choice->drift = on_credit ? drift_of_step(detector, step) : 0;
    if (!reuse || count_true(choice->patches, cells * per_cell) >= WHOLE_SHARE * cells * per_cell) {
        memset(choice->recompute, true, cells), memset(choice->patches, true, cells * per_cell);
        choice->drift = 0;
    }
}

// Gives the number under which the step's scene is now remembered.
static int remember_scene(Detector *detector, const Step *step) {
    int number = 0;
    while (number < detector->scenes && detector->remembered[number].cells) number++;
    detector->scenes += number == detector->scenes;
    Scene *scene = &detector->remembered[number].scene;
    const double gain = exp(step->exposure);
    for (int channel = 0; channel < detector->grid.channels; channel++)
        for (int block = 0; block < SCENE_BLOCKS; block++)
            scene->blocks[channel][block] = step->scene.blocks[channel][block] / (float)gain;
    scene->contrast = step->scene.contrast / gain;
    return number;
}

// The patches of the choice will be encoded.
static void commit(Detector *detector, const Step *step, const Choice *choice) {
    const Grid grid = detector->grid;
    const bool *recompute = choice->recompute;
    detector->previous_scene = step->scene, detector->previous_exposure = step->exposure;
    memcpy(detector->previous.values, step->samples.values, grid.channels * plane_size(grid));
    memcpy(detector->previous.means, step->samples.means, cell_count(grid) * sizeof(Means));
    if (!step->settled && !detector->fresh) detector->moved_at = step->seconds;
    if (!count_true(recompute, cell_count(grid))) return;
    for (int cell = 0; cell < cell_count(grid) && !detector->fresh; cell++)
        detector->remembered[detector->cells[cell].remembered].cells -= recompute[cell];
    const int scene = remember_scene(detector, step);
    for (int number = 0; number < cell_count(grid); number++) {
        if (!recompute[number]) continue;
        Cell *cell = &detector->cells[number];
        const bool *patches = choice->patches + number * patch_count(grid);
        for (int patch = 0; patch < patch_count(grid); patch++)
            if (patches[patch]) copy_patch(grid, detector->encoded, step->samples, number, patch);
        if (count_true(patches, patch_count(grid)) == patch_count(grid)) {
            cell->exposure = step->exposure, cell->encoded_at = step->seconds, cell->exposure_off_since = INFINITY;
            cell->owed = false;
        }
        cell->encoded_moving = !step->settled || step->seconds - detector->moved_at < AFTERMATH_S - 0.05;
        cell->remembered = scene;
        detector->remembered[scene].cells++;
    }
    measure_means(grid, detector->encoded.values, detector->encoded.means);
    detector->fresh = false;
}
