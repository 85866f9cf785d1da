/* The comparisons at the detector. Each turns the waves in `fourier`, which still lack their FFT along x,
 * into the gradient by the waves, and leaves that in `back`, lacking its inverse FFT along y.
 */
#pragma once

#include "counts.h"
#include "free_space.h"
#include "grid.h"
#include "pixels.h"

INLINE float flux_of(const Job *job, int64_t frame) { return job->flux.value ? expf(job->flux.value[frame]) : 1; }

static void add_figures(const Job *job, int64_t frame, Score score) {
    double *figures = job->figures + frame * FIGURES;
    figures[LOSS] += score.loss, figures[AMPLITUDE_ERROR] += score.amplitude_error, figures[COUNTS] += score.counts;
    figures[FRAMES] = 1;
}

INLINE Real summed_power(const Work *work, const Complex *first_mode) {
    Real sum = power(*first_mode);
    for (int64_t mode = 1; mode < work->modes; mode++) sum += power(first_mode[mode * work->plane]);
    return sum;
}

static void reach_far(const Job *job, Work *work, int64_t strip) {
    for (int64_t mode = 0; mode < work->modes; mode++) {
        Complex *wave = work->fourier + rows_at(work, mode, strip);
        fft(work->x, wave, wave, work->scratch);
    }
}

/* Fill one strip's rows of `intensity`. */
static void detect_far(const Job *job, Work *work, int64_t strip, const Complex *modes) {
    const Complex *wave = modes + rows_at(work, 0, strip);
    Real *line = work->real_line;
    for (int64_t x = 0; x < job->width; x++) line[x] = summed_power(work, wave + x);
    write_real_rows(line, work->row, work->intensity + strip * LANES * work->row);
}

/* From the gradient in `line`. */
static void leave_far(const Job *job, Work *work, int64_t strip, int64_t mode) {
    ifft(work->x, work->line, work->line, work->scratch);
    hand_over(work->line, job->width, strip, work->back + mode * work->plane, job->height);
}

static void detect_far_back(const Job *job, Work *work, const float *slopes, float gain) {
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        read_real_rows(slopes + strip * LANES * work->row, work->row, work->real_line);
        for (int64_t mode = 0; mode < work->modes; mode++) {
            const Complex *wave = work->fourier + rows_at(work, mode, strip);
            for (int64_t x = 0; x < job->width; x++) work->line[x] = scaled(wave[x], gain * work->real_line[x]);
            leave_far(job, work, strip, mode);
        }
    }
}

/* From the waves in `back`. */
static void detect_columns(const Job *job, Work *work, int64_t strip) {
    const Complex *wave = work->back + columns_at(work, 0, strip);
    for (int64_t y = 0; y < job->height; y++)
        store(work->intensity + y * work->row + strip * LANES, summed_power(work, wave + y));
}

/* The gradient by one of them, into `line`. */
static void detect_columns_back(const Job *job, Work *work, int64_t mode, int64_t strip, const float *slopes, float gain) {
    const Complex *wave = work->back + columns_at(work, mode, strip);
    for (int64_t y = 0; y < job->height; y++)
        work->line[y] = scaled(wave[y], gain * load(slopes + y * work->row + strip * LANES));
}

static void detect_on_grid(const Job *job, Work *work) {
    reach_grid(job, work);
    for (int64_t strip = 0; strip < strips_in(job->width); strip++) detect_columns(job, work, strip);
}

static void detect_on_grid_back(const Job *job, Work *work, const float *slopes, float gain) {
    for (int64_t mode = 0; mode < work->modes; mode++) {
        const int64_t colour = colour_of(job, mode);
        for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
            detect_columns_back(job, work, mode, strip, slopes, gain);
            interpolate_back(taps_of(&job->along_y, colour, strip, job->height), job->height, work->line, work->other_line);
            hand_over(work->other_line, job->height, strip, work->fourier + mode * work->plane, job->width);
        }
        for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
            const Complex *gradient = work->fourier + rows_at(work, mode, strip);
            interpolate_back(taps_of(&job->along_x, colour, strip, job->width), job->width, gradient, work->line);
            leave_far(job, work, strip, mode);
        }
    }
}

/* The detector stays with the probe, so the probe's shift is undone. The waves there are kept in `back`. */
static void detect_near(const Job *job, Work *work, int64_t frame) {
    const float *shift_px = job->positions.value + 2 * frame;
    const Fresnel phase = {{job->near_rad[0], job->near_rad[1]}, {-shift_px[0], -shift_px[1]}};
    make_transfer(job, work, phase, work->to_detector);
    propagate(job, work, work->to_detector, work->back, job->positions.gradient ? work->near_spectra : NULL);
    for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
        for (int64_t mode = 0; mode < work->modes; mode++) {
            Complex *wave = work->back + columns_at(work, mode, strip);
            ifft(work->y, wave, wave, work->scratch);
        }
        detect_columns(job, work, strip);
    }
}

/* It also starts the gradient by the position. */
static void detect_near_back(const Job *job, Work *work, int64_t frame, const float *slopes, float gain) {
    for (int64_t strip = 0; strip < strips_in(job->width); strip++)
        for (int64_t mode = 0; mode < work->modes; mode++) {
            detect_columns_back(job, work, mode, strip, slopes, gain);
            fft(work->y, work->line, work->line, work->scratch);
            hand_over(work->line, job->height, strip, work->fourier + mode * work->plane, job->width);
        }
    clear_by_phase(job, work);
    propagate_back(job, work, work->to_detector, job->positions.gradient ? work->near_spectra : NULL);
    if (!job->positions.gradient) return;
    const Fresnel gradient = by_fresnel(job, work, 0);
    for (int axis = 0; axis < 2; axis++) job->positions.gradient[2 * job->rows[frame] + axis] = -gradient.shift_px[axis];
}

static void compare_counts(const Job *job, Work *work, int64_t frame, int goes_back) {
    if (job->is_near) detect_near(job, work, frame);
    else if (job->along_x.taps) detect_on_grid(job, work);
    else
        for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
            reach_far(job, work, strip);
            detect_far(job, work, strip, work->fourier);
        }
    const float flux = flux_of(job, frame), *beam = to_frame(job, work);
    const Score score = score_frame(job, work, frame, spread(job, work, beam), flux, job->comparison);
    add_figures(job, frame, score);
    if (job->flux.gradient) job->flux.gradient[job->rows[frame]] = score.by_log_flux;
    if (job->flux.curvature) job->flux.curvature[job->rows[frame]] = score.flux_curvature;
    if (job->flare.gradient) job->flare.gradient[job->rows[frame]] = score.by_flare;
    if (job->flare.curvature) job->flare.curvature[job->rows[frame]] = score.flare_curvature;
    if (goes_back || job->blur.gradient) spread_back(job, work, beam, flux);
    if (!goes_back) return;
    const float *slopes = to_window(job, work, work->slope);
    if (job->is_near) detect_near_back(job, work, frame, slopes, 2 * flux);
    else if (job->along_x.taps) detect_on_grid_back(job, work, slopes, 2 * flux);
    else detect_far_back(job, work, slopes, 2 * flux);
}

/* The difference map, which is served in the far field alone. */

INLINE float *kept_wave(const Job *job, int64_t frame, int64_t mode) {
    return job->waves + 2 * (job->rows[frame] * job->probe_modes + mode) * job->height * job->width;
}

static void fit_waves(const Job *job, Work *work, int64_t frame) {
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        reach_far(job, work, strip);
        for (int64_t mode = 0; mode < work->modes; mode++) {
            const Complex *wave = work->fourier + rows_at(work, mode, strip);
            read_complex_rows(kept_wave(job, frame, mode), job->height, job->width, strip, work->line);
            for (int64_t x = 0; x < job->width; x++) work->line[x] = scaled(minus(wave[x], work->line[x]), all(2));
            leave_far(job, work, strip, mode);
        }
    }
}

/* The first half of the difference map's update: the reflected waves, which take the place of the spectrum's
 * gradient, as this comparison never has one. Returns their amplitude error, and leaves in `slope` by how much
 * each pixel is too bright.
 */
static double reflect(const Job *job, Work *work, int64_t frame) {
    const float flux = flux_of(job, frame);
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        reach_far(job, work, strip);
        detect_far(job, work, strip, work->fourier);
    }
    add_figures(job, frame, score_frame(job, work, frame, to_frame(job, work), flux, DEVIANCE));
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        for (int64_t mode = 0; mode < work->modes; mode++) {
            const Complex *wave = work->fourier + rows_at(work, mode, strip);
            Complex *reflected = work->by_spectrum + rows_at(work, mode, strip);
            if (job->kept_share > 0) read_complex_rows(kept_wave(job, frame, mode), job->height, job->width, strip, work->line);
            for (int64_t x = 0; x < job->width; x++) {
                const Complex kept = job->kept_share > 0 ? work->line[x] : wave[x];
                reflected[x] = plus(wave[x], scaled(minus(wave[x], kept), all(job->kept_share)));
            }
        }
        detect_far(job, work, strip, work->by_spectrum);
    }
    return score_frame(job, work, frame, to_frame(job, work), flux, AMPLITUDE).loss;
}

static void reflect_waves(const Job *job, Work *work, int64_t frame) {
    double *figures = job->figures + frame * FIGURES;
    figures[FOURIER_ERROR] += reflect(job, work, frame);
    const float share = fmax(0, 1 - sqrt(job->allowed_error / (figures[FOURIER_ERROR] + 1e-30)));
    const float *excess = to_window(job, work, work->slope);
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        read_real_rows(excess + strip * LANES * work->row, work->row, work->real_line);
        for (int64_t mode = 0; mode < work->modes; mode++) {
            const int64_t first = rows_at(work, mode, strip);
            Real error = {0};
            for (int64_t x = 0; x < job->width; x++) {
                Complex wave = work->fourier[first + x], reflected = work->by_spectrum[first + x];
                Complex projected = scaled(reflected, 1 - share * work->real_line[x]);
                Complex apart = minus(projected, reflected);
                error += power(minus(projected, wave));
                work->other_line[x] = plus(wave, apart), work->line[x] = scaled(apart, all(-2));
            }
            figures[EXIT_ERROR] += total(error);
            write_complex_rows(work->other_line, job->height, job->width, strip, kept_wave(job, frame, mode), 0);
            leave_far(job, work, strip, mode);
        }
    }
}
