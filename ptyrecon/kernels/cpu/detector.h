/* The comparisons at the detector. Each turns the waves in `fourier`, which still lack their FFT along x,
 * into the gradient by the waves, and leaves that in `back`, lacking its inverse FFT along y.
 */
#pragma once

#include <math.h>

#include "job.h"

/* As in noise.py. */
#define POISSON_FLOOR_COUNTS 0.005f
#define DEVIANCE_FLOOR_COUNTS 0.02f
#define POISSON_MAX_RATIO 41.0f
#define GAUSSIAN_FLOOR_COUNTS 1.0f
#define GAUSSIAN_MAX_SLOPE 1.0f
#define AMPLITUDE_FLOOR_COUNTS 1e-20f

INLINE Real amplitude_of(Real counts) { return root(counts + AMPLITUDE_FLOOR_COUNTS); }

INLINE float flux_of(const Job *job, int64_t frame) { return job->flux.value ? expf(job->flux.value[frame]) : 1; }

static void reach_detector(const Job *job, Work *work, int64_t strip) {
    for (int64_t mode = 0; mode < job->modes; mode++) {
        Complex *wave = work->fourier + mode * work->plane + strip * job->width;
        fft(work->x, wave, wave, work->scratch);
    }
}

static void leave_detector(const Job *job, Work *work, int64_t strip, int64_t mode) {
    ifft(work->x, work->line, work->line, work->scratch);
    hand_over(work->line, job->width, strip, work->back + mode * work->plane, job->height);
}

/* Fill `model` and `counts` for one strip of the waves in `modes`. */
static void detect(const Job *job, Work *work, int64_t frame, int64_t strip, const Complex *modes) {
    const int64_t width = job->width, first = strip * width;
    const float flux = flux_of(job, frame);
    read_real_rows(job->counts + (frame * job->height + strip * LANES) * width, width, work->counts);
    if (job->is_recorded)
        read_real_rows(job->is_recorded + (frame * job->height + strip * LANES) * width, width, work->is_recorded);
    for (int64_t x = 0; x < width; x++) {
        Real model = power(modes[first + x]);
        for (int64_t mode = 1; mode < job->modes; mode++) model += power(modes[mode * work->plane + first + x]);
        model *= flux;
        if (job->background.value) model += work->background[first + x];
        if (job->good) model *= work->good[first + x], work->counts[x] *= work->good[first + x];
        if (job->is_recorded) model *= work->is_recorded[x], work->counts[x] *= work->is_recorded[x];
        work->model[x] = model;
    }
}

INLINE Real loss_at(Real model, Real counts, Real *slope, int comparison) {
    if (comparison == AMPLITUDE) {
        Real modelled = amplitude_of(model), residual = modelled - amplitude_of(counts);
        *slope = residual / modelled;
        return residual * residual;
    }
    if (comparison == GAUSSIAN) {
        Real residual = model - counts, variance = counts + GAUSSIAN_FLOOR_COUNTS;
        *slope = at_most(0.5f * residual / variance, GAUSSIAN_MAX_SLOPE);
        return *slope * (residual - *slope * variance);
    }
    const float floor = comparison == POISSON ? POISSON_FLOOR_COUNTS : DEVIANCE_FLOOR_COUNTS;
    model += floor, counts += floor;
    Real ratio = comparison == POISSON ? at_most(counts / model, POISSON_MAX_RATIO) : counts / model;
    *slope = 0.5f - 0.5f * ratio;
    return (comparison == POISSON ? 1.f : 4.f) * (model * *slope + 0.5f * counts * logarithm(ratio));
}

INLINE void add_loss(const Job *job, Work *work, double *figures, int comparison) {
    Real loss = {0}, error = {0}, counts = {0};
    for (int64_t x = 0; x < job->width; x++) {
        Real residual = amplitude_of(work->model[x]) - amplitude_of(work->counts[x]);
        loss += loss_at(work->model[x], work->counts[x], work->slope + x, comparison);
        error += residual * residual, counts += work->counts[x];
    }
    figures[LOSS] += total(loss), figures[AMPLITUDE_ERROR] += total(error), figures[COUNTS] += total(counts);
}

static void add_detector_gradients(const Job *job, Work *work, int64_t strip, double *by_log_flux) {
    Real gradient = {0}, signal_sum = {0};
    for (int64_t x = 0, at = strip * job->width; x < job->width; x++, at++) {
        Real signal = work->model[x];
        if (job->background.gradient) {
            Real curvature = 0.5f / (signal + POISSON_FLOOR_COUNTS);
            work->by_background[at] += work->slope[x];
            work->by_background[work->plane + at] += job->is_recorded ? curvature * work->is_recorded[x] : curvature;
        }
        if (job->background.value) signal -= job->good ? work->background[at] * work->good[at] : work->background[at];
        if (job->is_recorded) signal *= work->is_recorded[x];
        gradient += signal * work->slope[x], signal_sum += signal;
    }
    by_log_flux[0] += total(gradient), by_log_flux[1] += total(signal_sum) / 2;
}

static void compare_counts(const Job *job, Work *work, int64_t frame, int goes_back) {
    double *figures = job->figures + frame * FIGURES, by_log_flux[2] = {0};
    const float gain = 2 * flux_of(job, frame);
    for (int64_t strip = 0; strip < job->height / LANES; strip++) {
        reach_detector(job, work, strip);
        detect(job, work, frame, strip, work->fourier);
        if (job->modelled)
            add_real_rows(work->model, job->width, job->modelled + (frame * job->height + strip * LANES) * job->width);
        switch (job->comparison) {
            case AMPLITUDE: add_loss(job, work, figures, AMPLITUDE); break;
            case POISSON: add_loss(job, work, figures, POISSON); break;
            case GAUSSIAN: add_loss(job, work, figures, GAUSSIAN); break;
            default: add_loss(job, work, figures, DEVIANCE);
        }
        if (job->background.gradient || job->flux.gradient) add_detector_gradients(job, work, strip, by_log_flux);
        for (int64_t mode = 0; goes_back && mode < job->modes; mode++) {
            const Complex *wave = work->fourier + mode * work->plane + strip * job->width;
            for (int64_t x = 0; x < job->width; x++) work->line[x] = scaled(wave[x], gain * work->slope[x]);
            leave_detector(job, work, strip, mode);
        }
    }
    if (job->flux.gradient) job->flux.gradient[job->rows[frame]] = by_log_flux[0];
    if (job->flux.curvature) job->flux.curvature[job->rows[frame]] = by_log_flux[1];
}

INLINE float *kept_rows(const Job *job, int64_t frame, int64_t mode, int64_t strip) {
    return job->waves + 2 * ((job->rows[frame] * job->modes + mode) * job->height + strip * LANES) * job->width;
}

static void fit_waves(const Job *job, Work *work, int64_t frame) {
    for (int64_t strip = 0; strip < job->height / LANES; strip++) {
        reach_detector(job, work, strip);
        for (int64_t mode = 0; mode < job->modes; mode++) {
            const Complex *wave = work->fourier + mode * work->plane + strip * job->width;
            read_complex_rows(kept_rows(job, frame, mode, strip), job->width, work->line);
            for (int64_t x = 0; x < job->width; x++) work->line[x] = scaled(minus(wave[x], work->line[x]), all(2));
            leave_detector(job, work, strip, mode);
        }
    }
}

/* The first half of the difference map's update: the reflected waves, and by how much each is too bright.
 * They take the place of the spectrum's gradient, which this comparison never has.
 */
static void reflect(const Job *job, Work *work, int64_t frame, double *figures) {
    for (int64_t strip = 0; strip < job->height / LANES; strip++) {
        reach_detector(job, work, strip);
        detect(job, work, frame, strip, work->fourier);
        add_loss(job, work, figures, DEVIANCE);
        for (int64_t mode = 0; mode < job->modes; mode++) {
            const int64_t first = mode * work->plane + strip * job->width;
            const Complex *wave = work->fourier + first;
            if (!job->is_fresh) read_complex_rows(kept_rows(job, frame, mode, strip), job->width, work->line);
            for (int64_t x = 0; x < job->width; x++)
                work->by_spectrum[first + x] = job->is_fresh ? wave[x] : minus(plus(wave[x], wave[x]), work->line[x]);
        }
        detect(job, work, frame, strip, work->by_spectrum);
        Real error = {0};
        for (int64_t x = 0; x < job->width; x++)
            error += loss_at(work->model[x], work->counts[x], work->excess + strip * job->width + x, AMPLITUDE);
        figures[FOURIER_ERROR] += total(error);
    }
}

static void reflect_waves(const Job *job, Work *work, int64_t frame) {
    double *figures = job->figures + frame * FIGURES;
    reflect(job, work, frame, figures);
    const float share = fmax(0, 1 - sqrt(job->allowed_error / (figures[FOURIER_ERROR] + 1e-30)));
    for (int64_t strip = 0; strip < job->height / LANES; strip++)
        for (int64_t mode = 0; mode < job->modes; mode++) {
            const int64_t first = mode * work->plane + strip * job->width;
            Real error = {0};
            for (int64_t x = 0; x < job->width; x++) {
                Complex wave = work->fourier[first + x], reflected = work->by_spectrum[first + x];
                Complex projected = scaled(reflected, 1 - share * work->excess[strip * job->width + x]);
                Complex apart = minus(projected, reflected);
                error += power(minus(projected, wave));
                work->other_line[x] = plus(wave, apart), work->line[x] = scaled(apart, all(-2));
            }
            figures[EXIT_ERROR] += total(error);
            write_complex_rows(work->other_line, job->width, kept_rows(job, frame, mode, strip), 0);
            leave_detector(job, work, strip, mode);
        }
}
