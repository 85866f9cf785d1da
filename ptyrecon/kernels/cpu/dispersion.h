/* A patch for each colour, from the first of an object mode's sheets; and back. See physics/dispersion.py. */
#pragma once

#include "job.h"

#define DARKEST 1e-10f

static Complex sum_of_middle(const Job *job, const Work *work, const Complex *patch) {
    const Real lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    const float left = job->width / 4, right = job->width - job->width / 4;
    Complex sum = {0};
    for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
        const Real x = lanes + (float)(strip * LANES), is_inside = choose((x >= left) & (x < right), all(1), all(0));
        for (int64_t y = job->height / 4; y < job->height - job->height / 4; y++)
            sum = plus(sum, scaled(patch[columns_at(work, 0, strip) + y], is_inside));
    }
    return (Complex){all(total(sum.re)), all(total(sum.im))};
}

/* The last slice also takes any emphasis. */
static void disperse(const Job *job, Work *work, int64_t slice, int64_t mode) {
    const int64_t height = job->height, first = slice * work->sheets + mode * job->colours;
    const float *emphasis = slice == job->slices - 1 ? job->emphasis : NULL;
    const Complex middle = sum_of_middle(job, work, work->patches + columns_at(work, first, 0));
    Complex *exponents = work->line;
    Real *gains = work->real_line;
    for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
        const Complex *patch = work->patches + columns_at(work, first, strip);
        for (int64_t y = 0; y < height; y++)
            exponents[y] = (Complex){logarithm(power(patch[y]) + DARKEST) / 2, angle_of(times_conjugate(patch[y], middle))};
        for (int64_t y = 0, x = strip * LANES; y < height; y++)
            gains[y] = emphasis ? load_some(emphasis + y * job->width + x, job->width - x) : all(1);
        /* The first colour's takes the place of the patch, so it comes last. */
        for (int64_t colour = job->colours - 1; colour >= 0; colour--) {
            const Real excess = all(job->strengths[colour] - 1);
            const int64_t at = columns_at(work, first + colour, strip);
            Complex *factors = work->dispersion + at, *sheet = work->patches + at;
            for (int64_t y = 0; y < height; y++) {
                const Complex factor = scaled(exponential(scaled(exponents[y], excess)), gains[y]);
                factors[y] = factor, sheet[y] = times(patch[y], factor);
            }
        }
    }
}

static void disperse_back(const Job *job, Work *work, int64_t slice, int64_t mode) {
    const int64_t height = job->height, first = slice * work->sheets + mode * job->colours;
    for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
        Complex *sum = work->patches + columns_at(work, first, strip);
        for (int64_t colour = 0; colour < job->colours; colour++) {
            const Real strength = all(job->strengths[colour]);
            const int64_t at = columns_at(work, first + colour, strip);
            const Complex *factors = work->dispersion + at, *gradient = work->patches + at;
            for (int64_t y = 0; y < height; y++) {
                const Complex share = scaled(times_conjugate(gradient[y], factors[y]), strength);
                sum[y] = colour ? plus(sum[y], share) : share;
            }
        }
    }
}
