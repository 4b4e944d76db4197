// One camera's change detector with its background model: what motion.py beside this file calls.
#include "detector.h"

typedef struct {
    Detector detector;
    Background background;
    bool learns, has_background;
    uint8_t *watched;  // 0 or 1, for each sample of a plane
    bool all_watched;
} Motion;

// What `examine` says of a step, as bits.
enum { ANY_CHOSEN = 1, FRESH = 2, ANY_DYNAMIC = 4 };

void prepare_tables(void) {
    prepare_filters();
    prepare_waves();
}

void free_motion(Motion *motion) {
    const Detector *detector = &motion->detector;
    free(detector->cells), free(detector->remembered), free(motion->background.cells), free(motion->watched);
    free(detector->previous.values), free(detector->previous.means);
    free(detector->encoded.values), free(detector->encoded.means);
    free(motion);
}

static bool allocate_samples(Samples *samples, Grid grid) {
    samples->values = calloc(grid.channels, plane_size(grid));
    samples->means = calloc(cell_count(grid), sizeof(Means));
    return samples->values && samples->means;
}

static void watch_samples(Motion *motion, const bool *watched) {
    Grid plane = motion->detector.grid;
    plane.channels = 1;
    Means shares[cell_count(plane)];
    memcpy(motion->watched, watched, plane_size(plane));
    motion->all_watched = count_true(watched, plane_size(plane)) == (int)plane_size(plane);
    measure_means(plane, motion->watched, shares);
    for (int cell = 0; cell < cell_count(plane); cell++) motion->detector.cells[cell].whole = shares[cell].of[0] == 1;
}

// Both masks are false where change does not count. NULL if there is no memory.
Motion *new_motion(int rows, int columns, int side, int across, int frames, int learns, const bool *watched_samples,
                   const bool *watched_spots) {
    const Grid grid = {rows, columns, side, across, 3 * frames};
    Motion *motion = calloc(1, sizeof(Motion));
    if (!motion) return NULL;
    Detector *detector = &motion->detector;
    detector->grid = motion->background.grid = grid;
    detector->cells = calloc(cell_count(grid), sizeof(Cell));
    detector->remembered = calloc(cell_count(grid), sizeof(Remembered));
    motion->background.cells = calloc(cell_count(grid), sizeof(CellHistory));
    motion->watched = malloc(plane_size(grid));
    bool allocated = detector->cells && detector->remembered && motion->background.cells && motion->watched;
    if (!allocated || !allocate_samples(&detector->previous, grid) || !allocate_samples(&detector->encoded, grid)) {
        free_motion(motion);
        return NULL;
    }
    motion->learns = learns;
    begin_detector(detector);
    watch_samples(motion, watched_samples);
    watch_spots(&motion->background.usual, watched_spots);
    return motion;
}

// Blacks out what is not watched, and measures the rest.
static void keep_watched(const Motion *motion, Samples samples) {
    const Grid grid = motion->detector.grid;
    const uint8_t *restrict watched = motion->watched;
    for (int channel = 0; channel < grid.channels && !motion->all_watched; channel++) {
        uint8_t *restrict plane = samples.values + channel * plane_size(grid);
        for (size_t at = 0; at < plane_size(grid); at++) plane[at] *= watched[at];
    }
    measure_means(grid, samples.values, samples.means);
}

static void judge_frames(Verdict *verdicts, Motion *motion, const uint8_t *values, int frames, double seconds) {
    const Grid grid = motion->detector.grid;
    Thumbnail thumbnails[MAX_CHANNELS / 3];
    for (int frame = 0; frame < frames; frame++)
        make_thumbnail(&thumbnails[frame], grid, values + 3 * frame * plane_size(grid));
    if (motion->has_background && judge(verdicts, &motion->background, thumbnails, frames, seconds)) return;
    begin_background(&motion->background, &thumbnails[frames - 1], seconds);
    motion->has_background = true;
    memset(verdicts, 0, cell_count(grid) * sizeof(Verdict));
}

// Takes the next step, whose `values` it overwrites. The first `frames` are its own, and any other is a repeat.
// `masks` gets five of a bool per cell: the four of a `Choice`, and then the dynamic ones. The rest is as there.
int examine(Motion *motion, uint8_t *values, int frames, double seconds, double max_age_s, int reuse, bool *masks,
            bool *patches, double *drift) {
    Detector *detector = &motion->detector;
    const int cells = cell_count(detector->grid);
    Choice choice = {masks, masks + cells, masks + 2 * cells, masks + 3 * cells, patches};
    bool *dynamic = masks + 4 * cells;
    Verdict verdicts[cells];
    Means means[cells];
    memset(verdicts, 0, sizeof verdicts);
    if (motion->learns) judge_frames(verdicts, motion, values, frames, seconds);

    Step step = {.samples = {values, means}, .verdicts = verdicts, .seconds = seconds};
    measure_means(detector->grid, values, means);
    step.scene.contrast = measure_contrast(detector, means);
    if (!motion->all_watched) keep_watched(motion, step.samples);
    int found = detector->fresh ? FRESH : 0;
    choose(&choice, detector, &step, max_age_s, reuse);
    commit(detector, &step, &choice);
    *drift = choice.drift;
    for (int cell = 0; cell < cells; cell++) {
        dynamic[cell] = is_dynamic(&motion->background, cell);
        found |= (choice.recompute[cell] ? ANY_CHOSEN : 0) | (verdicts[cell].dynamic ? ANY_DYNAMIC : 0);
    }
    return found;
}

// Whether two keyframes do, by more than noise. It overwrites their values.
int differ(Motion *motion, uint8_t *earlier_values, uint8_t *later_values) {
    const Grid grid = motion->detector.grid;
    Verdict verdicts[cell_count(grid)];
    memset(verdicts, 0, sizeof verdicts);
    if (motion->has_background) {
        Thumbnail thumbnail;
        make_thumbnail(&thumbnail, grid, later_values);
        peek(verdicts, &motion->background, &thumbnail);
    }
    Means earlier_means[cell_count(grid)], later_means[cell_count(grid)];
    const Samples earlier = {earlier_values, earlier_means}, later = {later_values, later_means};
    keep_watched(motion, earlier);
    keep_watched(motion, later);
    return keyframes_differ(&motion->detector, earlier, later, verdicts);
}
