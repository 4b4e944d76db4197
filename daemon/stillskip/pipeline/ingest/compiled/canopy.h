// Near branches against the sky. The reference is canopy.py.
#pragma once
#include "thumbnails.h"

enum { CANOPY_SPOTS = CANOPY_ROWS * SIDE };

typedef struct {
    bool spots[SPOTS];
    int count;  // of those
    Plane sweeps;
    float lowest[3], highest[3];
    double shade_squared;
} Canopy;

static double measure_shade(const Canopy *canopy, const Thumbnail *picture, const Thumbnail *centre) {
    double sum = 0;
    for (int spot = 0; spot < CANOPY_SPOTS; spot++)
        if (canopy->spots[spot]) sum += picture->planes[0][spot] - centre->planes[0][spot];
    return sum / canopy->count;
}

// Whether branches alone account for all the `new` spots.
static bool canopy_explains(const Canopy *canopy, const bool *new, const Thumbnail *picture, const Thumbnail *centre) {
    if (!canopy->count) return false;
    for (int spot = 0; spot < SPOTS; spot++)
        for (int plane = 0; plane < 3 && new[spot]; plane++) {
            const float value = picture->planes[plane][spot];
            if (!canopy->spots[spot] || value < canopy->lowest[plane] || value > canopy->highest[plane]) return false;
        }
    return fabs(measure_shade(canopy, picture, centre)) <= SHADE_FLOOR + SHADE_FACTOR * sqrt(canopy->shade_squared);
}

// False if too little is swept. Otherwise `reach` is 1 as far as the branches may get.
static bool find_reach(float *reach, const Canopy *canopy) {
    int swept = 0, at_top = 0;
    for (int spot = 0; spot < SPOTS; spot++) {
        swept += reach[spot] = canopy->sweeps[spot] > (float)SWEPT_FROM;
        at_top = spot < TOP_ROWS * SIDE ? swept : at_top;
    }
    if (swept < LEAST_SWEPT * SPOTS || at_top < LEAST_SWEPT_AT_TOP * TOP_ROWS * SIDE) return false;
    for (int widening = 0; widening < WIDENINGS; widening++) {
        Plane wider;
        nearby_extreme(wider, reach, 1);
        memcpy(reach, wider, sizeof wider);
    }
    return true;
}

static void learn_canopy(Canopy *canopy, const bool *flickered, const Thumbnail *picture, const Thumbnail *centre) {
    for (int spot = 0; spot < CANOPY_SPOTS; spot++)
        canopy->sweeps[spot] += (float)SWEEP_RATE * (flickered[spot] - canopy->sweeps[spot]);
    const bool had_spots = canopy->count;
    memset(canopy->spots, 0, SPOTS), canopy->count = 0;
    Plane reach;
    if (!find_reach(reach, canopy)) return;
    float highest[3] = {-INFINITY, -INFINITY, -INFINITY}, lowest[3] = {INFINITY, INFINITY, INFINITY}, brightest = 0;
    for (int spot = 0; spot < SPOTS; spot++) brightest = most(brightest, centre->planes[0][spot]);
    for (int plane = 0; plane < 3; plane++)
        for (int spot = 0; spot < CANOPY_SPOTS; spot++) {
            if (!reach[spot]) continue;
            highest[plane] = most(highest[plane], centre->planes[plane][spot]);
            lowest[plane] = least(lowest[plane], centre->planes[plane][spot]);
        }
    if (highest[0] < most(SKY, (float)SKY_SHARE * brightest)) return;
    for (int spot = 0; spot < CANOPY_SPOTS; spot++) {
        const bool open = centre->planes[0][spot] > (float)OPEN_SKY * highest[0];
        canopy->count += canopy->spots[spot] = reach[spot] && (open || canopy->sweeps[spot] > (float)TOUCHED_FROM);
    }
    for (int plane = 0; plane < 3; plane++) {
        canopy->highest[plane] = most(highest[plane], 0) + (float)(plane ? OTHER_COLOUR : BRIGHTER);
        canopy->lowest[plane] = least(lowest[plane], 0) - (float)GREENER;
    }
    const double shade = measure_shade(canopy, picture, centre);
    canopy->shade_squared += (had_spots ? SHADE_RATE : 1) * (shade * shade - canopy->shade_squared);
}
