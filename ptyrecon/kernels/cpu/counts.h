/* The losses of noise.py, on one frame's expected and measured counts. */
#pragma once

#include "job.h"

/* As in noise.py. */
#define POISSON_FLOOR_COUNTS 0.005f
#define DEVIANCE_FLOOR_COUNTS 0.02f
#define POISSON_MAX_RATIO 2.0f
#define POISSON_CHANCE_COUNTS 6.0f
#define GAUSSIAN_FLOOR_COUNTS 1.0f
#define GAUSSIAN_MAX_SLOPE 1.0f
#define AMPLITUDE_FLOOR_COUNTS 1e-20f

INLINE Real amplitude_of(Real counts) { return root(counts + AMPLITUDE_FLOOR_COUNTS); }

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
    Real ratio = counts / model;
    if (comparison == POISSON) {
        const Real most = POISSON_MAX_RATIO + POISSON_CHANCE_COUNTS / counts;
        ratio = choose(ratio > most, most, ratio);
    }
    *slope = 0.5f - 0.5f * ratio;
    return (comparison == POISSON ? 1.f : 4.f) * (model * *slope + 0.5f * counts * logarithm(ratio));
}

/* Sums over a frame. */
typedef struct {
    double loss, amplitude_error, counts, by_log_flux, flux_curvature, by_flare, flare_curvature;
} Score;

/* A span is summed in single precision. */
#define SPAN_PX 1024

INLINE void score_span(const Job *job, Work *work, int64_t frame, const float *beam, float flux, int64_t start,
                       int comparison, Score *score) {
    const int64_t pixels = frame_pixels(job), stop = start + SPAN_PX < pixels ? start + SPAN_PX : pixels;
    const float *measured = job->counts + frame * pixels, *good = job->good, *background = job->background.value;
    const float *recorded = job->is_recorded ? job->is_recorded + frame * pixels : NULL, *levels = job->saturation;
    float *slopes = work->slope, *modelled = job->modelled ? work->spare : NULL;
    const float flare = job->flare.value ? job->flare.value[frame] : 0;
    const int wants_background = job->background.gradient != NULL;
    Real loss = {0}, error = {0}, all_counts = {0}, by_log_flux = {0}, all_signal = {0}, by_flare = {0}, flare_curvature = {0};
    float ones[LANES];
    store(ones, all(1));
    for (int64_t at = start; at < stop; at += LANES) {
        const int64_t left = stop - at;
        const Real is_recorded = recorded ? load_some(recorded + at, left) : load_some(ones, left);
        const Real is_seen = good ? is_recorded * load_some(good + at, left) : is_recorded;
        const Real signal = flux * is_seen * load_some(beam + at, left);
        const Real model = background ? signal + is_seen * (load_some(background + at, left) + flare) : signal;
        Real counts = is_seen * load_some(measured + at, left), slope;
        if (levels) counts = choose((counts >= load_some(levels + at, left)) & (model > counts), model, counts);
        const Real residual = amplitude_of(model) - amplitude_of(counts);
        loss += loss_at(model, counts, &slope, comparison);
        error += residual * residual, all_counts += counts;
        by_flare += slope, by_log_flux += signal * slope, all_signal += signal;
        store(slopes + at, slope);
        if (modelled) store(modelled + at, model);
        if (!wants_background) continue;
        const Real curvature = 0.5f * is_recorded / (model + POISSON_FLOOR_COUNTS);
        store(work->by_background + at, load(work->by_background + at) + slope);
        store(work->background_curvature + at, load(work->background_curvature + at) + curvature);
        flare_curvature += is_seen * curvature;
    }
    score->loss += total(loss), score->amplitude_error += total(error), score->counts += total(all_counts);
    score->by_log_flux += total(by_log_flux), score->flux_curvature += total(all_signal) / 2;
    score->by_flare += total(by_flare), score->flare_curvature += total(flare_curvature);
}

/* Leaves the loss's derivative by the expected counts in `slope`. */
static Score score_frame(const Job *job, Work *work, int64_t frame, const float *beam, float flux, int comparison) {
    Score score = {0};
    for (int64_t start = 0; start < frame_pixels(job); start += SPAN_PX) switch (comparison) {
            case AMPLITUDE: score_span(job, work, frame, beam, flux, start, AMPLITUDE, &score); break;
            case POISSON: score_span(job, work, frame, beam, flux, start, POISSON, &score); break;
            case GAUSSIAN: score_span(job, work, frame, beam, flux, start, GAUSSIAN, &score); break;
            default: score_span(job, work, frame, beam, flux, start, DEVIANCE, &score);
        }
    if (job->modelled) memcpy(job->modelled + frame * frame_pixels(job), work->spare, frame_pixels(job) * sizeof(float));
    return score;
}
