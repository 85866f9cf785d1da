/* The far field on a detector's own grid. See physics/detector_grid.py. */
#pragma once

#include "job.h"

/* Of lines that are all alike. The compiler unrolls their loops. */
#define USUAL_TAPS 4

/* Those of one strip. */
INLINE Taps taps_of(const Taps *whole, int64_t colour, int64_t strip, int64_t length) {
    const int64_t before = (colour * whole->strips + strip % whole->strips) * length;
    return (Taps){1, whole->taps, whole->first + before, whole->weights + before * whole->taps};
}

INLINE void gather_taps(Taps taps, int64_t count, int64_t length, const Complex *line, Complex *out) {
    for (int64_t pixel = 0; pixel < length; pixel++) {
        const Complex *from = line + taps.first[pixel];
        const Real *weights = taps.weights + pixel * count;
        Complex sum = scaled(from[0], weights[0]);
        for (int64_t tap = 1; tap < count; tap++) sum = plus(sum, scaled(from[tap], weights[tap]));
        out[pixel] = sum;
    }
}

INLINE void scatter_taps(Taps taps, int64_t count, int64_t length, const Complex *gradient, Complex *line) {
    for (int64_t pixel = 0; pixel < length; pixel++) {
        const Complex value = gradient[pixel];
        const Real *weights = taps.weights + pixel * count;
        Complex *to = line + taps.first[pixel];
        for (int64_t tap = 0; tap < count; tap++) to[tap] = plus(to[tap], scaled(value, weights[tap]));
    }
}

/* `line` has room for the taps that pass its end. */
static void interpolate(Taps taps, int64_t length, Complex *line, Complex *out) {
    for (int64_t tap = 0; tap < taps.taps; tap++) line[length + tap] = line[tap];
    if (taps.taps == USUAL_TAPS) gather_taps(taps, USUAL_TAPS, length, line, out);
    else gather_taps(taps, taps.taps, length, line, out);
}

static void interpolate_back(Taps taps, int64_t length, const Complex *gradient, Complex *line) {
    memset(line, 0, (length + taps.taps) * sizeof(Complex));
    if (taps.taps == USUAL_TAPS) scatter_taps(taps, USUAL_TAPS, length, gradient, line);
    else scatter_taps(taps, taps.taps, length, gradient, line);
    for (int64_t tap = taps.taps - 1; tap >= 0; tap--) line[tap] = plus(line[tap], line[length + tap]);
}

/* From `fourier`, which lacks its FFT along x, to the waves at the detector. Those are kept in `back`. */
static void reach_grid(const Job *job, Work *work) {
    for (int64_t mode = 0; mode < work->modes; mode++) {
        const int64_t colour = colour_of(job, mode);
        for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
            fft(work->x, work->fourier + rows_at(work, mode, strip), work->line, work->scratch);
            interpolate(taps_of(&job->along_x, colour, strip, job->width), job->width, work->line, work->other_line);
            hand_over(work->other_line, job->width, strip, work->back + mode * work->plane, job->height);
        }
        for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
            Complex *wave = work->back + columns_at(work, mode, strip);
            memcpy(work->line, wave, job->height * sizeof(Complex));
            interpolate(taps_of(&job->along_y, colour, strip, job->height), job->height, work->line, wave);
        }
    }
}
