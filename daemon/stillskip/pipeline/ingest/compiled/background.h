// Which cells hold nothing new, and which have a movement of their own. The reference is background.py.
#pragma once
#include "background_model.h"
#include "canopy.h"

// Of one cell.
typedef struct {
    bool expected, dynamic;
} Verdict;

typedef struct {
    double stirs, new_at, visits, visited_at;
    bool dynamic;
} CellHistory;

typedef struct {
    Grid grid;
    CellHistory *cells;
    BackgroundModel usual;
    Path path;
    Canopy canopy;
    double learned_at, unexplained_at;
    Thumbnail expected;
    Plane expected_light, brightness;
} Background;

static void begin_background(Background *background, const Thumbnail *first, double seconds) {
    begin_usual(&background->usual, first);
    background->path = (Path){.known = 2};
    background->canopy = (Canopy){0};
    background->learned_at = seconds, background->unexplained_at = -INFINITY;
    background->expected = background->usual.centre;
    memcpy(background->brightness, first->planes[0], sizeof(Plane));
    for (int spot = 0; spot < SPOTS; spot++) background->expected_light[spot] = 1;
    for (int cell = 0; cell < cell_count(background->grid); cell++)
        background->cells[cell] = (CellHistory){.new_at = -INFINITY, .visited_at = -INFINITY};
}

static inline bool has_learned(const Background *background) { return background->usual.updates >= UPDATES; }

static inline bool is_dynamic(const Background *background, int cell) {
    return has_learned(background) && background->cells[cell].dynamic;
}

static void find_new_spots(bool *restrict spots, const Background *background, const Look *look) {
    int in_other_light = 0;
    for (int spot = 0; spot < SPOTS; spot++) {
        float light = look->light[spot] / background->expected_light[spot];
        in_other_light += (light > (float)LIGHT_CHANGE) | (light < (float)(1 / LIGHT_CHANGE));
    }
    if (in_other_light > LIGHT_SHARE * SPOTS || !has_learned(background)) {
        memset(spots, true, SPOTS);
        return;
    }
    Plane excess;
    measure_excess(excess, &background->usual, look, &background->expected);
    for (int spot = 0; spot < SPOTS; spot++) excess[spot] = least(excess[spot], LOUDEST);
    blur(excess, excess, (Shift){0, 0});
    for (int spot = 0; spot < SPOTS; spot++) spots[spot] = excess[spot] > 1;
}

// Nothing is learned from it.
static void peek(Verdict *verdicts, const Background *background, const Thumbnail *thumbnail) {
    Look look;
    bool spots[SPOTS], touched[cell_count(background->grid)];
    take_look(&look, &background->usual, thumbnail);
    find_new_spots(spots, background, &look);
    if (canopy_explains(&background->canopy, spots, &look.picture, &background->usual.centre)) memset(spots, 0, SPOTS);
    touched_cells(touched, background->grid, spots, look.shift, MARGIN);
    for (int cell = 0; cell < cell_count(background->grid); cell++)
        verdicts[cell] = (Verdict){!touched[cell], is_dynamic(background, cell)};
}

static void expect(Background *restrict background, const Look *restrict look, const bool *spots) {
    Plane excess, chosen;
    measure_excess(excess, &background->usual, look, &background->usual.centre);
    for (int spot = 0; spot < SPOTS; spot++) chosen[spot] = ((const uint8_t *)spots)[spot];
    for (int plane = 0; plane < 3; plane++)
        for (int spot = 0; spot < SPOTS; spot++) {
            float seen = look->picture.planes[plane][spot], centre = background->usual.centre.planes[plane][spot];
            float wanted = excess[spot] > (float)STANDS_OUT ? seen : centre;
            background->expected.planes[plane][spot] += chosen[spot] * (wanted - background->expected.planes[plane][spot]);
        }
    for (int spot = 0; spot < SPOTS; spot++)
        if (spots[spot]) background->expected_light[spot] = look->light[spot];
}

// Adds the cells of one frame that hold something `new`, that are `visited` by something foreign, and that are only
// `swept` by branches.
static void note_new(Background *background, const Look *look, double seconds, bool *new, bool *visited,
                     bool *swept) {
    const Grid grid = background->grid;
    bool spots[SPOTS], foreign[SPOTS], touched[cell_count(grid)], entered[cell_count(grid)];
    find_new_spots(spots, background, look);
    const int count = count_true(spots, SPOTS);
    if (!count) return;
    touched_cells(touched, grid, spots, look->shift, MARGIN);
    if (!canopy_explains(&background->canopy, spots, &look->picture, &background->usual.centre))
        background->unexplained_at = seconds;
    const bool only_branches = fabs(seconds - background->unexplained_at) > VISIT_S;
    for (int cell = 0; cell < cell_count(grid); cell++) (only_branches ? swept : new)[cell] |= touched[cell];
    if (only_branches) return;
    if (count < SPOTS) {
        for (int spot = 0; spot < SPOTS; spot++) foreign[spot] = spots[spot] && is_foreign(&background->usual, look, spot);
        touched_cells(entered, grid, foreign, (Shift){0, 0}, 0);
        for (int cell = 0; cell < cell_count(grid); cell++) {
            if (is_around(grid, touched, cell)) background->cells[cell].new_at = seconds;
            visited[cell] |= is_around(grid, entered, cell);
        }
        add_spots_under(spots, grid, touched, look->shift);
    }
    expect(background, look, spots);
}

static void relight_background(Background *background, float gain) {
    relight_usual(&background->usual, gain);
    relight(&background->expected, gain);
    for (int spot = 0; spot < SPOTS; spot++) {
        background->expected_light[spot] /= gain;
        background->brightness[spot] = relit_brightness(background->brightness[spot], gain);
    }
}

static bool learn_background(Background *restrict background, const Thumbnail *thumbnail, const Look *look,
                             const bool *visited, double seconds) {
    extend_path(&background->path, look->shift, measure_zoom(&background->usual, look, background->canopy.spots));
    if (has_moved(&background->path) || !learn_usual(&background->usual, &look->picture)) return false;
    bool spots[SPOTS], flickered[SPOTS], stirred[cell_count(background->grid)];
    for (int spot = 0; spot < SPOTS; spot++) {
        float brightness = relit_brightness(thumbnail->planes[0][spot], 1 / look->light[spot]);
        spots[spot] = fabsf(brightness - background->brightness[spot]) > (float)STIR;
        flickered[spot] = fabsf(brightness - background->brightness[spot]) > (float)FLICKER;
        background->brightness[spot] = brightness;
    }
    learn_canopy(&background->canopy, flickered, &look->picture, &background->usual.centre);
    touched_cells(stirred, background->grid, spots, (Shift){0, 0}, 0);
    for (int cell = 0; cell < cell_count(background->grid); cell++) {
        CellHistory *history = &background->cells[cell];
        bool eventful = fabs(seconds - history->new_at) <= EVENT_S;
        history->stirs = history->stirs * DECAY + (stirred[cell] && !eventful);
        history->visits = history->visits * DECAY + visited[cell];
        history->dynamic = history->stirs > (history->dynamic ? CALM_UNDER : DYNAMIC_FROM);
    }
    background->learned_at = seconds;
    if (look->whole_light <= 1 / LIGHT_CHANGE || look->whole_light >= LIGHT_CHANGE)
        relight_background(background, look->whole_light);
    return true;
}

// Takes the frames of the next step. False if the camera no longer shows this view.
static bool judge(Verdict *verdicts, Background *background, const Thumbnail *thumbnails, int frames, double seconds) {
    const int cells = cell_count(background->grid);
    bool new[cells], visited[cells], swept[cells];
    memset(new, 0, cells), memset(visited, 0, cells), memset(swept, 0, cells);
    Look look;
    for (int frame = 0; frame < frames; frame++) {
        take_look(&look, &background->usual, &thumbnails[frame]);
        note_new(background, &look, seconds, new, visited, swept);
    }
    for (int cell = 0; cell < cells; cell++) {
        CellHistory *history = &background->cells[cell];
        if (visited[cell]) history->visited_at = seconds;
        bool traffic = history->visits > BUSY_FROM && fabs(seconds - history->visited_at) <= VISIT_S;
        verdicts[cell] = (Verdict){!new[cell] && !traffic, is_dynamic(background, cell) || swept[cell]};
    }
    const bool due = fabs(seconds - background->learned_at) >= UPDATE_EVERY_S;
    if (due && !learn_background(background, &thumbnails[frames - 1], &look, visited, seconds)) return false;
    if (may_be_moving(&background->path))
        memset(verdicts, 0, cells * sizeof(Verdict));
    else if (has_learned(background) && shift_length(look.shift) > SHAKEN)
        for (int cell = 0; cell < cells; cell++) verdicts[cell].dynamic = true;
    return true;
}
