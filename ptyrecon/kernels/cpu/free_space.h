/* Shifts and Fresnel propagation, which are factors on the spectrum; and the gradients by their phases. */
#pragma once

#include <math.h>

#include "job.h"

#define TWO_PI 6.283185307179586

static double cycles_per_px(int64_t index, int64_t length) {
    return (double)(2 * index < length ? index : index - length) / length;
}

/* Whole turns go first, as the near field has too many for single precision. */
static float angle_rad(Fresnel phase, int axis, int64_t index, int64_t length) {
    const double cycles = cycles_per_px(index, length);
    const double turns = -cycles * (phase.bend_rad[axis] / TWO_PI * cycles + phase.shift_px[axis]);
    return TWO_PI * (turns - rint(turns));
}

INLINE int64_t factor_length(const Work *work) { return work->row + work->column / LANES; }
INLINE Factor factor_at(const Work *work, Complex *start) { return (Factor){start, start + work->row}; }

static void make_factor(const Job *job, Fresnel phase, float amplitude, Factor factor) {
    for (int64_t x = 0; x < job->width; x++) {
        const float angle = angle_rad(phase, 1, x, job->width);
        factor.along_x[x] = (Complex){all(cosf(angle)), all(sinf(angle))};
    }
    for (int64_t y = 0; y < filled_up(job->height); y++) {
        const float angle = angle_rad(phase, 0, y, job->height);
        factor.along_y[y / LANES].re[y % LANES] = amplitude * cosf(angle);
        factor.along_y[y / LANES].im[y % LANES] = amplitude * sinf(angle);
    }
}

static void fill_strip(const Job *job, Factor factor, int64_t strip, Complex *line) {
    const Complex along_y = factor.along_y[strip];
    for (int64_t x = 0; x < job->width; x++) line[x] = times(along_y, factor.along_x[x]);
}

/* It also normalises the two FFTs of a propagation. */
static void make_transfer(const Job *job, Work *work, Fresnel phase, Complex *plane) {
    make_factor(job, phase, 1.f / (job->height * job->width), work->factor);
    for (int64_t strip = 0; strip < strips_in(job->height); strip++)
        fill_strip(job, work->factor, strip, plane + rows_at(work, 0, strip));
}

static void clear_by_phase(const Job *job, Work *work) {
    for (int64_t colour = 0; colour < job->colours; colour++) {
        memset(work->by_row + colour * longer_strip(work), 0, strips_in(job->height) * sizeof(Real));
        memset(work->by_column + colour * longer_strip(work), 0, job->width * sizeof(Real));
    }
}

/* From a strip of a spectrum, and the gradient by it. */
INLINE void add_by_phase(const Job *job, Work *work, int64_t colour, int64_t strip, const Complex *spectrum,
                         const Complex *gradient) {
    Real *by_column = work->by_column + colour * longer_strip(work), by_row = {0};
    for (int64_t x = 0; x < job->width; x++) {
        const Real by_phase = times_conjugate(gradient[x], spectrum[x]).im;
        by_row += by_phase, by_column[x] += by_phase;
    }
    work->by_row[colour * longer_strip(work) + strip] += by_row;
}

/* The gradient by the four numbers of the factor, from all that was added. */
static Fresnel by_fresnel(const Job *job, const Work *work, int64_t colour) {
    const Real *by_row = work->by_row + colour * longer_strip(work);
    const Real *by_column = work->by_column + colour * longer_strip(work);
    Fresnel gradient = {0};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t length = axis ? job->width : job->height;
        for (int64_t index = 0; index < length; index++) {
            const double cycles = cycles_per_px(index, length);
            const double by_phase = axis ? total(by_column[index]) : by_row[index / LANES][index % LANES];
            gradient.bend_rad[axis] -= by_phase * cycles * cycles;
            gradient.shift_px[axis] -= by_phase * cycles * TWO_PI;
        }
    }
    return gradient;
}

/* From `fourier`, which lacks its FFT along x, to `modes`, which then lack their inverse FFT along y.
 * The spectra go to `kept`, if that is given.
 */
static void propagate(const Job *job, Work *work, const Complex *transfer, Complex *modes, Complex *kept) {
    for (int64_t mode = 0; mode < work->modes; mode++)
        for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
            const Complex *factor = transfer + rows_at(work, colour_of(job, mode), strip);
            Complex *line = work->line, *spectrum = kept ? kept + rows_at(work, mode, strip) : line;
            fft(work->x, work->fourier + rows_at(work, mode, strip), line, work->scratch);
            for (int64_t x = 0; x < job->width; x++) spectrum[x] = times(line[x], factor[x]);
            ifft(work->x, spectrum, line, work->scratch);
            hand_over(line, job->width, strip, modes + mode * work->plane, job->height);
        }
}

/* Its adjoint, into `back`. With the `kept` spectra, it adds to the gradient by the transfer's phase. */
static void propagate_back(const Job *job, Work *work, const Complex *transfer, const Complex *kept) {
    for (int64_t mode = 0; mode < work->modes; mode++)
        for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
            const Complex *factor = transfer + rows_at(work, colour_of(job, mode), strip);
            Complex *line = work->line;
            fft(work->x, work->fourier + rows_at(work, mode, strip), line, work->scratch);
            if (kept) add_by_phase(job, work, colour_of(job, mode), strip, kept + rows_at(work, mode, strip), line);
            for (int64_t x = 0; x < job->width; x++) line[x] = times_conjugate(line[x], factor[x]);
            ifft(work->x, line, line, work->scratch);
            hand_over(line, job->width, strip, work->back + mode * work->plane, job->height);
        }
}

/* A longer wave spreads more, but walks no further. */
INLINE Fresnel in_colour(const Job *job, Fresnel phase, int64_t colour) {
    for (int axis = 0; axis < 2; axis++) phase.bend_rad[axis] *= job->ratios[colour];
    return phase;
}

/* Frames of the same tilt share it. */
static void make_gap(const Job *job, Work *work, int64_t frame) {
    const double widening = job->thickness.value ? exp(*job->thickness.value) : 1;
    Fresnel phase;
    for (int axis = 0; axis < 2; axis++) {
        phase.bend_rad[axis] = widening * job->gap_rad[axis];
        phase.shift_px[axis] = job->tilt.value ? widening * job->tilt.value[2 * frame + axis] : 0;
    }
    if (!memcmp(&phase, &work->gap_phase, sizeof phase)) return;
    work->gap_phase = phase;
    for (int64_t colour = 0; colour < job->colours; colour++)
        make_transfer(job, work, in_colour(job, phase, colour), work->gap + colour * work->plane);
}

/* Both the bend and the walk grow with the gap. */
static void add_by_thickness(const Job *job, Work *work) {
    for (int64_t colour = 0; colour < job->colours; colour++) {
        const Fresnel gradient = by_fresnel(job, work, colour), phase = in_colour(job, work->gap_phase, colour);
        for (int axis = 0; axis < 2; axis++)
            work->by_thickness +=
                gradient.bend_rad[axis] * phase.bend_rad[axis] + gradient.shift_px[axis] * phase.shift_px[axis];
    }
}
