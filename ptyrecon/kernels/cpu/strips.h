/* Arrays cut into strips of eight lines, and the FFT along a strip. A strip fits the fastest cache.
 *
 * In real space a strip is eight columns, and in Fourier space eight rows. A 2D FFT is an FFT of each strip,
 * a hand-over to the other kind of strip, and an FFT of each of those. No FFT is normalised.
 */
#pragma once

#include "vectors.h"

enum { FORWARD = -1, INVERSE = 1 };

typedef struct {
    int64_t length;     /* a multiple of 8 with no prime factor above 7 */
    const float *turns; /* (length, 2): the cosine and sine of 2π·index / length */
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
        for (int k = 0; k < radix; k++) {
            out[k] = in[0];
            for (int j = 1; j < radix; j++) {
                Complex factor = turn(axis, j * k % radix * (axis.length / radix), sign);
                out[k] = plus(out[k], k ? times(in[j * gap], factor) : in[j * gap]);
            }
        }
    }
}

/* One stage of Stockham's self-sorting FFT, after stages whose radices multiply to `done`. */
INLINE void stage(Axis axis, const Complex *in, Complex *out, int64_t done, int radix, int sign, int is_last) {
    const int64_t gap = axis.length / radix;
    for (int64_t group = 0; group < gap; group += done)
        for (int64_t index = 0; index < done; index++) {
            Complex parts[8];
            butterfly(axis, in + group + index, gap, parts, radix, sign);
            for (int k = 0; k < radix; k++)
                out[group * radix + k * done + index] =
                    is_last || !k ? parts[k] : times(parts[k], turn(axis, group * k, sign));
        }
}

/* `in` may be `out`. `scratch` holds two strips. */
INLINE void transform(Axis axis, const Complex *in, Complex *out, Complex *scratch, int sign) {
    Complex *next = scratch;
    for (int64_t done = 1, left = axis.length / 8; left > 1; left = axis.length / 8 / done) {
        if (left == 8 || left == 32) stage(axis, in, next, done, 8, sign, 0), done *= 8;
        else if (left % 4 == 0) stage(axis, in, next, done, 4, sign, 0), done *= 4;
        else if (left % 2 == 0) stage(axis, in, next, done, 2, sign, 0), done *= 2;
        else if (left % 3 == 0) stage(axis, in, next, done, 3, sign, 0), done *= 3;
        else if (left % 5 == 0) stage(axis, in, next, done, 5, sign, 0), done *= 5;
        else stage(axis, in, next, done, 7, sign, 0), done *= 7;
        in = next;
        next = next == scratch ? scratch + axis.length : scratch;
    }
    stage(axis, in, out, axis.length / 8, 8, sign, 1);
}

static void fft(Axis axis, const Complex *in, Complex *out, Complex *scratch) {
    transform(axis, in, out, scratch, FORWARD);
}

static void ifft(Axis axis, const Complex *in, Complex *out, Complex *scratch) {
    transform(axis, in, out, scratch, INVERSE);
}

INLINE void transpose_complex(const Complex *from, Complex *to) {
    transpose((const float *)&from->re, 2 * LANES, (float *)&to->re, 2 * LANES);
    transpose((const float *)&from->im, 2 * LANES, (float *)&to->im, 2 * LANES);
}

/* Write strip number `strip` into an array of the other kind of strips, which have `other_length`. */
static void hand_over(const Complex *line, int64_t length, int64_t strip, Complex *other, int64_t other_length) {
    for (int64_t block = 0; block < length / LANES; block++)
        transpose_complex(line + block * LANES, other + block * other_length + strip * LANES);
}

/* Between a strip and the eight rows of a row-major array that it stands for. */
static void read_real_rows(const float *rows, int64_t width, Real *line) {
    for (int64_t x = 0; x < width; x += LANES) transpose(rows + x, width, (float *)(line + x), LANES);
}

static void add_real_rows(const Real *line, int64_t width, float *rows) {
    for (int64_t x = 0; x < width; x += LANES) {
        Real block[LANES];
        transpose((const float *)(line + x), LANES, (float *)block, LANES);
        for (int row = 0; row < LANES; row++) store(rows + row * width + x, load(rows + row * width + x) + block[row]);
    }
}

static void read_complex_rows(const float *rows, int64_t width, Complex *line) {
    for (int64_t x = 0; x < width; x += LANES) {
        Complex block[LANES];
        for (int row = 0; row < LANES; row++) block[row] = load_pairs(rows + 2 * (row * width + x));
        transpose_complex(block, line + x);
    }
}

static void write_complex_rows(const Complex *line, int64_t width, float *rows, int adds) {
    for (int64_t x = 0; x < width; x += LANES) {
        Complex block[LANES];
        transpose_complex(line + x, block);
        for (int row = 0; row < LANES; row++) store_pairs(rows + 2 * (row * width + x), block[row], adds);
    }
}
