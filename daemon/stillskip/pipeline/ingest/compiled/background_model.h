// What each spot of a camera's picture usually looks like. The reference is background_model.py.
#pragma once
#include "stabilization.h"

enum { HALF_SPOTS = SPOTS / 4 };

typedef struct {
    Thumbnail picture;  // blurred, steadied, and in the light of the centres
    Shift shift;
    Plane light;
    double whole_light;
} Look;

typedef struct {
    // Of the camera.
    bool watched[SPOTS], all_watched, watched_blocks[BLOCK_COUNT];
    // What is learned.
    int updates;
    Thumbnail centre, recent[2];  // update n replaces `recent[n % 2]`
    float movements[HISTORY][3][HALF_SPOTS], gusts[3][HALF_SPOTS];
    int32_t stayed[SPOTS];
    // What a survey works out from that.
    Spectrum spectrum;
    Plane zoom_pattern;
    float centre_blocks[BLOCK_COUNT];
    bool light_shows[BLOCK_COUNT];
    Thumbnail lowest, highest, above, below;
} BackgroundModel;

static void watch_spots(BackgroundModel *usual, const bool *watched) {
    Plane shares;
    float blocks[BLOCK_COUNT];
    for (int spot = 0; spot < SPOTS; spot++) shares[spot] = usual->watched[spot] = watched[spot];
    usual->all_watched = count_true(watched, SPOTS) == SPOTS;
    block_means(blocks, shares);
    for (int block = 0; block < BLOCK_COUNT; block++) usual->watched_blocks[block] = blocks[block] > 0.5f;
}

// Updates one plane's gusts, and gives both kinds of movement per spot.
static void measure_movement(BackgroundModel *usual, int plane, float *steady, float *gusty) {
    const int known = clamp_int(usual->updates, 1, HISTORY);
    const float kept = usual->updates > HISTORY ? GUST_DECAY : 0;
    float sorted[HISTORY][LANES], half[HALF_SPOTS], *gusts = usual->gusts[plane];
    for (int first = 0; first < HALF_SPOTS; first += LANES) {
        for (int update = 0; update < known; update++)
            memcpy(sorted[update], usual->movements[update][plane] + first, sizeof *sorted);
        sort_columns(sorted, known);
        const float *low = sorted[(int)(STEADY * known)], *high = sorted[(int)(GUSTY * known)];
        for (int lane = 0; lane < LANES; lane++) {
            half[first + lane] = (float)STEADY_FACTOR * low[lane];
            gusts[first + lane] = most((float)GUSTY_FACTOR * high[lane], gusts[first + lane] * kept);
        }
    }
    double_size(steady, half);
    double_size(gusty, gusts);
}

static inline float tolerance(float room, float steady, float steady_beyond, float gusty, float limit) {
    float reach = least(most(least(steady, room + steady_beyond), least(gusty, room + (float)GUSTY_BEYOND)), limit);
    return sqrtf(reach * reach + (float)(FLOOR * FLOOR));
}

static void survey(BackgroundModel *usual) {
    static const float steady_beyond[3] = STEADY_BEYOND;
    measure_spectrum(usual->spectrum, usual->centre.planes[0]);
    measure_zoom_pattern(usual->zoom_pattern, usual->centre.planes[0]);
    block_means(usual->centre_blocks, usual->centre.planes[0]);
    for (int block = 0; block < BLOCK_COUNT; block++) {
        usual->centre_blocks[block] += DARK;
        usual->light_shows[block] = usual->watched_blocks[block] && usual->centre_blocks[block] > DARK + BLACK;
    }
    for (int plane = 0; plane < 3; plane++) {
        const float *centre = usual->centre.planes[plane], beyond = steady_beyond[plane];
        const float reddest = plane == 1 ? REDDEST : INFINITY;
        float *lowest = usual->lowest.planes[plane], *highest = usual->highest.planes[plane];
        Plane steady, gusts;
        nearby_extreme(lowest, centre, -1);
        nearby_extreme(highest, centre, 1);
        measure_movement(usual, plane, steady, gusts);
        for (int spot = 0; spot < SPOTS; spot++) {
            float always = (float)RANGE_SHARE * (highest[spot] - lowest[spot]), gusty = most(gusts[spot], always);
            float limit = reddest + always + most(-centre[spot], 0);
            float up = highest[spot] - centre[spot], down = centre[spot] - lowest[spot];
            usual->above.planes[plane][spot] = tolerance(up, steady[spot], beyond, gusty, limit);
            usual->below.planes[plane][spot] = -tolerance(down, steady[spot], beyond, gusty, limit);
        }
    }
}

static void begin_usual(BackgroundModel *usual, const Thumbnail *first) {
    usual->updates = 0;
    for (int plane = 0; plane < 3; plane++) blur(usual->centre.planes[plane], first->planes[plane], (Shift){0, 0});
    usual->recent[0] = usual->recent[1] = usual->centre;
    memset(usual->movements[0], 0, sizeof usual->movements[0]);  // the others are written before they are read
    memset(usual->stayed, 0, sizeof usual->stayed);
    survey(usual);
}

static inline int reflected_block(int index) { return index < BLOCKS ? abs(index) : 2 * (BLOCKS - 1) - index; }

static void measure_light(Look *look, const BackgroundModel *usual) {
    enum { BESIDE = 2, NEIGHBOURS = (2 * BESIDE + 1) * (2 * BESIDE + 1) };
    float gains[BLOCK_COUNT], nearby[NEIGHBOURS][LANES];
    double votes[BLOCK_COUNT];
    int voters = 0, neighbour = 0;
    block_means(gains, look->picture.planes[0]);
    for (int block = 0; block < BLOCK_COUNT; block++) {
        gains[block] = (gains[block] + (float)DARK) / usual->centre_blocks[block];
        if (usual->light_shows[block]) votes[voters++] = gains[block];
    }
    const double whole = look->whole_light = voters ? ranked(votes, voters, voters / 2) : 1;
    for (int block = 0; block < BLOCK_COUNT; block++)
        if (!usual->light_shows[block]) gains[block] = whole;
    for (int down = -BESIDE; down <= BESIDE; down++)
        for (int across = -BESIDE; across <= BESIDE; across++, neighbour++)
            for (int row = 0; row < BLOCKS; row++)
                for (int column = 0; column < BLOCKS; column++)
                    nearby[neighbour][row * BLOCKS + column] =
                        gains[reflected_block(row + down) * BLOCKS + reflected_block(column + across)];
    sort_columns(nearby, NEIGHBOURS);
    for (int block = 0; block < BLOCK_COUNT; block++)
        gains[block] = clamp(nearby[NEIGHBOURS / 2][block], whole / LOCAL_LIGHT, whole * LOCAL_LIGHT);
    enlarge(look->light, gains);
}

// Spots that are out of view, or not watched, are taken to be as usual.
static void fill_unseen(Look *look, const BackgroundModel *usual) {
    const int down = lrint(look->shift.down), across = lrint(look->shift.across);
    bool column_out[SIDE];
    for (int x = 0; x < SIDE; x++) column_out[x] = out_of_view(x, look->shift.across);
    for (int y = 0; y < SIDE; y++) {
        const bool row_out = out_of_view(y, look->shift.down);
        const bool *watched = usual->watched + clamp_int(y + down, 0, SIDE - 1) * SIDE;
        for (int x = 0; x < SIDE; x++)
            if (row_out || column_out[x] || !watched[clamp_int(x + across, 0, SIDE - 1)])
                for (int plane = 0; plane < 3; plane++)
                    look->picture.planes[plane][y * SIDE + x] = usual->centre.planes[plane][y * SIDE + x];
    }
}

static void take_look(Look *look, const BackgroundModel *usual, const Thumbnail *thumbnail) {
    Plane *planes = look->picture.planes;
    look->shift = steady_brightness(planes[0], thumbnail->planes[0], usual->centre.planes[0], usual->spectrum);
    for (int plane = 1; plane < 3; plane++) blur(planes[plane], thumbnail->planes[plane], look->shift);
    measure_light(look, usual);
    for (int spot = 0; spot < SPOTS; spot++) {
        float gain = 1 / look->light[spot];
        planes[0][spot] = relit_brightness(planes[0][spot], gain);
        planes[1][spot] *= gain;
        planes[2][spot] *= gain;
    }
    if (!usual->all_watched || shift_length(look->shift)) fill_unseen(look, usual);
}

static void measure_excess(float *restrict excess, const BackgroundModel *usual, const Look *look, const Thumbnail *expected) {
    const float shaken = SHAKEN_RANGE_SHARE * fmin(1, shift_length(look->shift));
    memset(excess, 0, sizeof(Plane));
    for (int plane = 0; plane < 3; plane++)
        for (int spot = 0; spot < SPOTS; spot++) {
            float off = look->picture.planes[plane][spot] - expected->planes[plane][spot];
            float slack = shaken * (usual->highest.planes[plane][spot] - usual->lowest.planes[plane][spot]);
            float above = usual->above.planes[plane][spot] + slack, below = usual->below.planes[plane][spot] - slack;
            excess[spot] = most(excess[spot], off / (off > 0 ? above : below));
        }
}

// By the spots that are not `swept`.
static double measure_zoom(const BackgroundModel *usual, const Look *look, const bool *swept) {
    Plane products;
    for (int spot = 0; spot < SPOTS; spot++) {
        float bound = (usual->highest.planes[0][spot] - usual->lowest.planes[0][spot]) / 4;
        float off = look->picture.planes[0][spot] - usual->centre.planes[0][spot];
        products[spot] = swept[spot] ? 0 : clamp(off, -bound, bound) * usual->zoom_pattern[spot];
    }
    return sum_of(products);
}

static inline bool is_foreign(const BackgroundModel *usual, const Look *look, int spot) {
    bool foreign = false;
    for (int plane = 0; plane < 3; plane++) {
        float value = look->picture.planes[plane][spot];
        foreign |= value < usual->lowest.planes[plane][spot] - (float)FOREIGN;
        foreign |= value > usual->highest.planes[plane][spot] + (float)FOREIGN;
    }
    return foreign;
}

static void block_distances(float *blocks, const Thumbnail *a, const Thumbnail *b) {
    Plane distances = {0};
    for (int plane = 0; plane < 3; plane++)
        for (int spot = 0; spot < SPOTS; spot++)
            distances[spot] = most(distances[spot], fabsf(a->planes[plane][spot] - b->planes[plane][spot]));
    block_means(blocks, distances);
}

static bool is_elsewhere(const BackgroundModel *usual, const Thumbnail *picture) {
    float from_centre[BLOCK_COUNT], from_last[BLOCK_COUNT];
    block_distances(from_centre, picture, &usual->centre);
    block_distances(from_last, picture, &usual->recent[(usual->updates + 1) % 2]);
    int moved = 0;
    for (int block = 0; block < BLOCK_COUNT; block++) moved += from_centre[block] - 2 > 1.5f * from_last[block];
    return moved > MOVED_BLOCKS * count_true(usual->watched_blocks, BLOCK_COUNT);
}

// False if the camera now shows something else.
static bool learn_usual(BackgroundModel *restrict usual, const Thumbnail *restrict picture) {
    if (is_elsewhere(usual, picture)) return false;
    const int oldest = usual->updates % 2;
    const float rate = fmax(RATE, 1.0 / (usual->updates + 2));
    int32_t bounded[SPOTS] = {0}, dynamic[SPOTS] = {0};
    for (int plane = 0; plane < 3; plane++) {
        Plane movement;
        for (int spot = 0; spot < SPOTS; spot++) {
            float value = picture->planes[plane][spot], above = usual->above.planes[plane][spot];
            float off = value - usual->centre.planes[plane][spot];
            float stirred = fabsf(value - usual->recent[oldest].planes[plane][spot]);
            float step = clamp(off, usual->below.planes[plane][spot], above);
            movement[spot] = least(fabsf(off), stirred);
            usual->centre.planes[plane][spot] += rate * step;
            bounded[spot] |= step != off;
            dynamic[spot] |= stirred >= above;
        }
        halve(usual->movements[usual->updates % HISTORY][plane], movement);
    }
    for (int spot = 0; spot < SPOTS; spot++)
        usual->stayed[spot] = (usual->stayed[spot] + 1) * (bounded[spot] & !dynamic[spot]);
    for (int spot = 0; spot < SPOTS; spot++)
        if (usual->stayed[spot] >= STAYS) {
            for (int plane = 0; plane < 3; plane++) usual->centre.planes[plane][spot] = picture->planes[plane][spot];
            usual->stayed[spot] = 0;
        }
    usual->recent[oldest] = *picture;
    usual->updates++;
    if (usual->updates <= UPDATES || usual->updates % SURVEY_EVERY == 0) survey(usual);
    return true;
}

static void relight_usual(BackgroundModel *usual, float gain) {
    relight(&usual->centre, gain);
    relight(&usual->recent[0], gain);
    relight(&usual->recent[1], gain);
    for (int plane = 0; plane < 3; plane++)
        for (int spot = 0; spot < HALF_SPOTS; spot++) usual->gusts[plane][spot] *= gain;
    for (int update = 0; update < HISTORY && update < usual->updates; update++)
        for (int plane = 0; plane < 3; plane++)
            for (int spot = 0; spot < HALF_SPOTS; spot++) usual->movements[update][plane][spot] *= gain;
    survey(usual);
}
