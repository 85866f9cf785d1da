/* Arrays cut into strips of eight lines. A strip fits the fastest cache.
 *
 * In real space a strip is eight columns, and in Fourier space eight rows. A 2D FFT is an FFT of each strip,
 * a hand-over to the other kind of strip, and an FFT of each of those. A side that is no multiple of eight is
 * filled up with zeros, which no FFT sees.
 */
#pragma once

#include "fft.h"

INLINE int64_t strips_in(int64_t side) { return (side + LANES - 1) / LANES; }
INLINE int64_t filled_up(int64_t side) { return LANES * strips_in(side); }

INLINE void transpose_complex(const Complex *from, Complex *to) {
    transpose((const float *)&from->re, 2 * LANES, (float *)&to->re, 2 * LANES);
    transpose((const float *)&from->im, 2 * LANES, (float *)&to->im, 2 * LANES);
}

/* Write strip number `strip` into an array of the other kind of strips, which have `other_length`. */
static void hand_over(Complex *line, int64_t length, int64_t strip, Complex *other, int64_t other_length) {
    const int64_t blocks = strips_in(length), other_stride = filled_up(other_length);
    for (int64_t index = length; index < blocks * LANES; index++) line[index] = (Complex){0};
    for (int64_t block = 0; block < blocks; block++)
        transpose_complex(line + block * LANES, other + block * other_stride + strip * LANES);
}

/* Between a strip and eight rows of a row-major array, whose width is filled up. */
static void read_real_rows(const float *rows, int64_t width, Real *line) {
    for (int64_t x = 0; x < width; x += LANES) transpose(rows + x, width, (float *)(line + x), LANES);
}

static void write_real_rows(const Real *line, int64_t width, float *rows) {
    for (int64_t x = 0; x < width; x += LANES) transpose((const float *)(line + x), LANES, rows + x, width);
}

/* Between a strip and its rows of a (height, width) complex array of Python's. */
static void read_complex_rows(const float *array, int64_t height, int64_t width, int64_t strip, Complex *line) {
    const int64_t top = strip * LANES;
    for (int64_t x = 0; x < width; x += LANES) {
        Complex block[LANES];
        for (int64_t y = top; y < top + LANES; y++)
            block[y - top] = y < height ? load_some_pairs(array + 2 * (y * width + x), width - x) : (Complex){0};
        transpose_complex(block, line + x);
    }
}

static void write_complex_rows(const Complex *line, int64_t height, int64_t width, int64_t strip, float *array,
                               int adds) {
    const int64_t top = strip * LANES;
    for (int64_t x = 0; x < width; x += LANES) {
        Complex block[LANES];
        transpose_complex(line + x, block);
        for (int64_t y = top; y < top + LANES && y < height; y++)
            store_some_pairs(array + 2 * (y * width + x), block[y - top], adds, width - x);
    }
}
