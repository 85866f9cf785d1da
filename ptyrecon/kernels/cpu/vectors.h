/* Eight real or complex numbers at once, in the vector extensions of GCC and Clang. */
#pragma once

#include <stdint.h>
#include <string.h>

#define LANES 8
#define INLINE static inline __attribute__((always_inline))

typedef float Real __attribute__((vector_size(32)));
typedef int32_t Bits __attribute__((vector_size(32)));
typedef struct { Real re, im; } Complex;

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Bits){__VA_ARGS__})
#endif

INLINE Real all(float x) { return (Real){x, x, x, x, x, x, x, x}; }
INLINE Real load(const float *from) { Real x; memcpy(&x, from, sizeof x); return x; }
INLINE void store(float *to, Real x) { memcpy(to, &x, sizeof x); }
INLINE Real choose(Bits is_first, Real a, Real b) { return (Real)((is_first & (Bits)a) | (~is_first & (Bits)b)); }
INLINE Real at_most(Real x, float bound) { return choose(x > bound, all(bound), x); } /* keeps a NaN */

INLINE double total(Real x) {
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
}

INLINE Real root(Real x) {
    Real roots;
    for (int lane = 0; lane < LANES; lane++) roots[lane] = __builtin_sqrtf(x[lane]);
    return roots;
}

/* Of positive numbers: x = 2^e·m with m near 1, and ln m = 2·atanh((m - 1) / (m + 1)). */
INLINE Real logarithm(Real x) {
    const int32_t root_half = 0x3f3504f3;
    Bits exponent = ((Bits)x - root_half) >> 23;
    Real mantissa = (Real)((Bits)x - exponent * (1 << 23)), octaves;
    for (int lane = 0; lane < LANES; lane++) octaves[lane] = (float)exponent[lane];
    Real z = (mantissa - 1) / (mantissa + 1), z2 = z * z;
    return 0.69314718f * octaves + z * (2 + z2 * (2.f / 3 + z2 * (2.f / 5 + z2 * (2.f / 7 + z2 * (2.f / 9)))));
}

INLINE Complex plus(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
INLINE Complex minus(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }
INLINE Complex scaled(Complex a, Real x) { return (Complex){a.re * x, a.im * x}; }
INLINE Real power(Complex a) { return a.re * a.re + a.im * a.im; }

INLINE Complex times(Complex a, Complex b) {
    return (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

INLINE Complex times_conjugate(Complex a, Complex b) {
    return (Complex){a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
}

/* Within an octant, the half angle's tangent is small enough for Gregory's series. */
INLINE Real angle_of(Complex a) {
    const Real x = choose(a.re < 0, -a.re, a.re), y = choose(a.im < 0, -a.im, a.im);
    const Real t = choose(x < y, x, y) / (choose(x < y, y, x) + root(power(a)) + 1e-30f);
    Real series = {0};
    for (int order = 15; order > 0; order -= 2) series = 1.f / order - t * t * series;
    Real angle = 2 * t * series;
    angle = choose(x < y, 1.57079633f - angle, angle);
    angle = choose(a.re < 0, 3.14159265f - angle, angle);
    return choose(a.im < 0, -angle, angle);
}

/* Of numbers up to a few in size: the series of an eighth of each, squared three times. */
INLINE Complex exponential(Complex a) {
    const Complex z = scaled(a, all(0.125f));
    Complex sum = {z.re * (1.f / 24) + 1.f / 6, z.im * (1.f / 24)};
    sum = times(sum, z), sum.re += 0.5f;
    sum = times(sum, z), sum.re += 1;
    sum = times(sum, z), sum.re += 1;
    for (int round = 0; round < 3; round++) sum = times(sum, sum);
    return sum;
}

/* In memory, torch keeps each real part next to its imaginary part. */
INLINE Complex load_pairs(const float *from) {
    Real low = load(from), high = load(from + LANES);
    Real a = SHUFFLE(low, high, 0, 1, 2, 3, 8, 9, 10, 11), b = SHUFFLE(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
    return (Complex){SHUFFLE(a, b, 0, 2, 8, 10, 4, 6, 12, 14), SHUFFLE(a, b, 1, 3, 9, 11, 5, 7, 13, 15)};
}

INLINE void store_pairs(float *to, Complex x, int adds) {
    Real a = SHUFFLE(x.re, x.im, 0, 8, 1, 9, 4, 12, 5, 13), b = SHUFFLE(x.re, x.im, 2, 10, 3, 11, 6, 14, 7, 15);
    Real low = SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11), high = SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
    store(to, adds ? load(to) + low : low);
    store(to + LANES, adds ? load(to + LANES) + high : high);
}

/* The same at an array's edge, where only `count` numbers are left. The other lanes read as zero. */
INLINE Real load_some(const float *from, int64_t count) {
    if (count >= LANES) return load(from);
    float some[LANES] = {0};
    memcpy(some, from, count * sizeof(float));
    return load(some);
}

INLINE Complex load_some_pairs(const float *from, int64_t count) {
    if (count >= LANES) return load_pairs(from);
    float some[2 * LANES] = {0};
    memcpy(some, from, 2 * count * sizeof(float));
    return load_pairs(some);
}

INLINE void store_some_pairs(float *to, Complex x, int adds, int64_t count) {
    if (count >= LANES) {
        store_pairs(to, x, adds);
        return;
    }
    for (int lane = 0; lane < count; lane++) {
        to[2 * lane] = x.re[lane] + (adds ? to[2 * lane] : 0);
        to[2 * lane + 1] = x.im[lane] + (adds ? to[2 * lane + 1] : 0);
    }
}

/* Transpose a block of 8 x 8 floats. The strides are between its rows. */
INLINE void transpose(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
    Real pairs[LANES], fours[LANES];
    for (int row = 0; row < LANES; row += 2) {
        Real a = load(from + row * from_stride), b = load(from + (row + 1) * from_stride);
        pairs[row] = SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[row + 1] = SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    }
    for (int half = 0; half < LANES; half += 4)
        for (int odd = 0; odd < 2; odd++) {
            Real a = pairs[half + odd], b = pairs[half + odd + 2];
            fours[half + 2 * odd] = SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
            fours[half + 2 * odd + 1] = SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
        }
    for (int row = 0; row < 4; row++) {
        store(to + row * to_stride, SHUFFLE(fours[row], fours[row + 4], 0, 1, 2, 3, 8, 9, 10, 11));
        store(to + (row + 4) * to_stride, SHUFFLE(fours[row], fours[row + 4], 4, 5, 6, 7, 12, 13, 14, 15));
    }
}
