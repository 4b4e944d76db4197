// What the kernels share. They multiply tiles of ROWS rows by a few vectors of 32-bit lanes, and are built for AVX2, or
// for AVX-512 with VNNI. Rounding the inputs takes eight lanes at a time in either.
#pragma once
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#ifdef TARGET_AVX512
#define ROWS 8
#define LANES 16
#define WIDE(operation) _mm512_##operation
typedef __m512 floats;
typedef __m512i ints;
#else
#define ROWS 4
#define LANES 8
#define WIDE(operation) _mm256_##operation
typedef __m256 floats;
typedef __m256i ints;
#endif
#define COLUMNS (2 * LANES)

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define EACH_OF_TILE(row, half) \
    UNROLL for (int row = 0; row < ROWS; row++) UNROLL for (int half = 0; half < 2; half++)

typedef __m256 floats8;
typedef __m256i ints8;

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t parts(int64_t total, int64_t size) { return (total + size - 1) / size; }
INLINE floats all(float value) { return WIDE(set1_ps)(value); }
INLINE floats load(const float *from) { return WIDE(loadu_ps)(from); }
INLINE floats8 all8(float value) { return _mm256_set1_ps(value); }
INLINE floats8 load8(const float *from) { return _mm256_loadu_ps(from); }
INLINE floats8 magnitude(floats8 x) { return _mm256_andnot_ps(all8(-0.0f), x); }

// AVX2: sums[half] += the four bytes of `left`, in every lane, times right[half]. Given intrinsics for this,
// compilers regroup the additions and run out of registers.
#define ACCUMULATE(MULTIPLY, ADD, sums, left, right)                      \
    do {                                                                  \
        ints low_, high_;                                                 \
        __asm__("vbroadcastss %4, %3\n"                                   \
                MULTIPLY " %5, %3, %2\n"                                  \
                MULTIPLY " %6, %3, %3\n"                                  \
                ADD " %2, %0, %0\n"                                       \
                ADD " %3, %1, %1"                                         \
                : "+x"(sums[0]), "+x"(sums[1]), "=&x"(low_), "=&x"(high_) \
                : "m"(left), "x"(right[0]), "x"(right[1]));               \
    } while (0)

// VNNI: sum += unsigned bytes times signed ones. Given intrinsics, compilers copy every sum at every turn of the loop.
#define DOT(sum, unsigned_bytes, signed_bytes)                                                  \
    do {                                                                                        \
        ints sum_ = sum;                                                                        \
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum_) : "v"(unsigned_bytes), "v"(signed_bytes)); \
        sum = sum_;                                                                             \
    } while (0)

// 2^x, to 1 part in 10,000.
INLINE floats power(floats x) {
    x = WIDE(max_ps)(x, all(-100));
    floats whole = x + 0x1.8p23f;  // the sum's lowest bits are x, rounded
    floats rest = x - (whole - 0x1.8p23f);
    floats y = WIDE(fmadd_ps)(rest, all(0.05517165f), all(0.24261112f));
    y = WIDE(fmadd_ps)(WIDE(fmadd_ps)(y, rest, all(0.69326099f)), rest, all(0.99992807f));
    return (floats)WIDE(add_epi32)((ints)y, WIDE(slli_epi32)((ints)whole, 23));
}

// The largest lane, in every lane.
INLINE floats8 widest(floats8 x) {
    x = _mm256_max_ps(x, _mm256_permute2f128_ps(x, x, 1));
    x = _mm256_max_ps(x, _mm256_permute_ps(x, 0x4E));
    return _mm256_max_ps(x, _mm256_permute_ps(x, 0xB1));
}
