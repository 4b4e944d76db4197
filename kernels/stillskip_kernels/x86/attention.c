// Attention of a batch's patches over their cameras' caches: stores their keys and values, then attends.
//
// Each instruction set's header gives SLOT_BYTES, Head, `store`, `open_head` and `attend`.
#include <omp.h>

#ifdef TARGET_AVX512
#include "attention_avx512.h"
#else
#include "attention_avx2.h"
#endif

// Queries [first, last) attend to slots [low, high).
typedef struct {
    int64_t first, last, low, high;
    char *cache;  // the camera's, [layers][2][heads][slots][SLOT_BYTES]
    int64_t slots;
} Span;

INLINE Planes planes_of(Span span, int64_t layer, int64_t heads, int64_t number, int64_t dim) {
    const int64_t bytes = span.slots * SLOT_BYTES(dim);
    char *keys = span.cache + (layer * 2 * heads + number) * bytes;
    return (Planes){keys, keys + heads * bytes, span.slots, dim};
}

// Rows of one head lie too far apart for the processor to see them coming.
INLINE void fetch_row(const float *row, int64_t dim) {
    for (int64_t channel = 0; channel < dim; channel += 16) _mm_prefetch(row + channel, _MM_HINT_T1);
}

// Shapes are those of `PackedAttention`, contiguous. `scratch` is [threads][room], room for (slots + BLOCK) * dim.
void attention(
    const float *qkv, int64_t layer, int64_t heads, int64_t dim, const int64_t *own_slots, const Span *spans,
    int64_t span_count, int32_t *scratch, int64_t room, float *out, int64_t threads
) {
    const int64_t width = heads * dim;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for schedule(dynamic)
        for (int64_t task = 0; task < span_count * heads; task++) {
            const Span span = spans[task / heads];
            const Planes planes = planes_of(span, layer, heads, task % heads, dim);
            for (int64_t query = span.first; query < span.last; query++) {
                const float *key = qkv + (query * 3 + 1) * width + task % heads * dim, *value = key + width;
                fetch_row(key + 4 * 3 * width, dim), fetch_row(value + 4 * 3 * width, dim);
                store(planes, own_slots[query], key, value);
            }
        }
#pragma omp for schedule(dynamic) nowait
        for (int64_t task = 0; task < span_count * heads; task++) {
            const Span span = spans[task / heads];
            const int64_t number = task % heads;
            Head head;
            int32_t *own = scratch + omp_get_thread_num() * room;
            open_head(&head, planes_of(span, layer, heads, number, dim), span.low, span.high, own);
            for (int64_t query = span.first; query < span.last; query += COLUMNS) {
                const float *from = qkv + query * 3 * width + number * dim;
                float *to = out + query * width + number * dim;
                for (int64_t n = 0; n < COLUMNS; n++)
                    fetch_row(from + (COLUMNS + n) * 3 * width, dim), fetch_row(to + n * width, dim);
                attend(&head, from, width, least(COLUMNS, span.last - query), to);
            }
        }
    }
}
