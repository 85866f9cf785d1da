/* The FFT of eight lines at once, a line in each lane. It is not normalised. */
#pragma once

#include "vectors.h"

#define MAX_RADIX 257
/* Of an odd butterfly: as many as there are registers for. */
#define OUTPUTS_AT_ONCE 3

enum { FORWARD = -1, INVERSE = 1 };

typedef struct {
    int64_t length;
    const float *turns;     /* (length, 2): the cosine and sine of 2π·index / length */
    const int64_t *radices; /* whose product is the length: 8, 4, 2 or odd primes */
    /* For each odd stage, the same of 2π·j·k / radix, with j and k from 1 to radix / 2. Some padding follows. */
    const float *odd_turns;
} Axis;

INLINE Complex turn(Axis axis, int64_t index, int sign) {
    return (Complex){all(axis.turns[2 * index]), all(sign * axis.turns[2 * index + 1])};
}

INLINE Complex times_i(Complex a, int sign) { return sign > 0 ? (Complex){-a.im, a.re} : (Complex){a.im, -a.re}; }

INLINE void four_points(Complex a, Complex b, Complex c, Complex d, Complex *out, int sign) {
    Complex even = plus(a, c), odd = plus(b, d), even_less = minus(a, c), odd_less = times_i(minus(b, d), sign);
    out[0] = plus(even, odd), out[1] = plus(even_less, odd_less);
    out[2] = minus(even, odd), out[3] = minus(even_less, odd_less);
}

/* Inputs j and radix - j share their cosines and have opposite sines, and so do the outputs. */
INLINE void odd_points(const float *turns, const Complex *in, int64_t gap, Complex *out, int radix, int sign) {
    const int half = radix / 2;
    Complex sums[MAX_RADIX / 2], differences[MAX_RADIX / 2], all_in = in[0];
#pragma GCC unroll 3
    for (int j = 0; j < half; j++) {
        sums[j] = plus(in[(j + 1) * gap], in[(radix - 1 - j) * gap]);
        differences[j] = minus(in[(j + 1) * gap], in[(radix - 1 - j) * gap]);
        all_in = plus(all_in, sums[j]);
    }
    out[0] = all_in;
    for (int first = 0; first < half; first += OUTPUTS_AT_ONCE) {
        Complex even[OUTPUTS_AT_ONCE], odd[OUTPUTS_AT_ONCE];
        for (int k = 0; k < OUTPUTS_AT_ONCE; k++) even[k] = in[0], odd[k] = (Complex){0};
        for (int j = 0; j < half; j++)
            for (int k = 0; k < OUTPUTS_AT_ONCE; k++) {
                const float *factor = turns + 2 * (j * half + first + k);
                even[k] = plus(even[k], scaled(sums[j], all(factor[0])));
                odd[k] = plus(odd[k], scaled(differences[j], all(factor[1])));
            }
#pragma GCC unroll 8
        for (int k = 0; k < OUTPUTS_AT_ONCE; k++) {
            if (first + k >= half) break;
            out[first + k + 1] = plus(even[k], times_i(odd[k], sign));
            out[radix - 1 - first - k] = minus(even[k], times_i(odd[k], sign));
        }
    }
}

INLINE void butterfly(Axis axis, const Complex *in, int64_t gap, Complex *out, int radix, int sign) {
    if (radix == 2) {
        out[0] = plus(in[0], in[gap]), out[1] = minus(in[0], in[gap]);
    } else if (radix == 4) {
        four_points(in[0], in[gap], in[2 * gap], in[3 * gap], out, sign);
    } else if (radix == 8) {
        Complex even[4], odd[4];
        four_points(in[0], in[2 * gap], in[4 * gap], in[6 * gap], even, sign);
        four_points(in[gap], in[3 * gap], in[5 * gap], in[7 * gap], odd, sign);
        odd[1] = scaled(plus(times_i(odd[1], sign), odd[1]), all(0.70710678f));
        odd[2] = times_i(odd[2], sign);
        odd[3] = scaled(minus(times_i(odd[3], sign), odd[3]), all(0.70710678f));
        for (int k = 0; k < 4; k++) out[k] = plus(even[k], odd[k]), out[k + 4] = minus(even[k], odd[k]);
    } else {
        odd_points(axis.odd_turns, in, gap, out, radix, sign);
    }
}

/* One stage of Stockham's self-sorting FFT, after stages whose radices multiply to `done`. */
INLINE void stage(Axis axis, const Complex *in, Complex *out, int64_t done, int radix, int sign, int is_last) {
    const int64_t gap = axis.length / radix;
    for (int64_t group = 0; group < gap; group += done)
        for (int64_t index = 0; index < done; index++) {
            Complex parts[MAX_RADIX];
            butterfly(axis, in + group + index, gap, parts, radix, sign);
#pragma GCC unroll 8
            for (int k = 0; k < radix; k++)
                out[group * radix + k * done + index] =
                    is_last || !k ? parts[k] : times(parts[k], turn(axis, group * k, sign));
        }
}

/* The usual radices get code of their own, in which the compiler keeps a butterfly in registers. */
INLINE void any_stage(Axis axis, const Complex *in, Complex *out, int64_t done, int radix, int sign, int is_last) {
    switch (radix) {
        case 8: stage(axis, in, out, done, 8, sign, is_last); break;
        case 4: stage(axis, in, out, done, 4, sign, is_last); break;
        case 2: stage(axis, in, out, done, 2, sign, is_last); break;
        case 3: stage(axis, in, out, done, 3, sign, is_last); break;
        case 5: stage(axis, in, out, done, 5, sign, is_last); break;
        case 7: stage(axis, in, out, done, 7, sign, is_last); break;
        default: stage(axis, in, out, done, radix, sign, is_last);
    }
}

/* `in` may be `out`. `scratch` holds two strips. */
INLINE void transform(Axis axis, const Complex *in, Complex *out, Complex *scratch, int sign) {
    Complex *next = scratch;
    const int64_t *radix = axis.radices;
    int64_t done = 1;
    for (; done * *radix < axis.length; done *= *radix++) {
        any_stage(axis, in, next, done, *radix, sign, 0);
        if (*radix % 2) axis.odd_turns += 2 * (*radix / 2) * (*radix / 2);
        in = next;
        next = next == scratch ? scratch + axis.length : scratch;
    }
    any_stage(axis, in, out, done, *radix, sign, 1);
}

static void fft(Axis axis, const Complex *in, Complex *out, Complex *scratch) {
    transform(axis, in, out, scratch, FORWARD);
}

static void ifft(Axis axis, const Complex *in, Complex *out, Complex *scratch) {
    transform(axis, in, out, scratch, INVERSE);
}
