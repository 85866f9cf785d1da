/* From the probe's spectrum to the waves that fall on the first slice, and back. */
#pragma once

#include "free_space.h"

INLINE const Complex *spectrum_of(const Job *job, const Work *work, int64_t mode, int64_t strip) {
    return (job->basis_probes && !mode ? work->varied : work->spectrum) + rows_at(work, mode, strip);
}

/* How a change turns the main mode's phase. See `VaryProbe`. */
typedef struct {
    Real weight, phase_rad, slope; /* the last is the turn's derivative by the phase, over i·turn */
    Complex turn;
} Turning;

INLINE Turning turning_of(Complex main, Complex change, float floor) {
    const Real weight = 1 / (power(main) + floor), phase_rad = weight * times_conjugate(change, main).im;
    const Real quarter = 0.25f * phase_rad, slope = 1 / (1 + quarter * quarter);
    const Complex half = {2 * slope - 1, 2 * slope * quarter};
    return (Turning){weight, phase_rad, slope, times(half, half)};
}

INLINE Complex beyond_tangent(Turning turning) { return (Complex){turning.turn.re, turning.turn.im - turning.phase_rad}; }

static void vary_probe(const Job *job, Work *work, int64_t frame, int64_t strip) {
    const int64_t first = rows_at(work, 0, strip), width = job->width;
    const Complex *main = work->spectrum + first;
    Complex *change = work->change + first, *varied = work->varied + first;
    memset(change, 0, width * sizeof(Complex));
    for (int64_t index = 0; index < job->basis_probes; index++) {
        const Complex *basis = work->spectrum + rows_at(work, job->probe_modes + index, strip);
        const Real weight = all(job->probe_weights.value[frame * job->basis_probes + index]);
        for (int64_t x = 0; x < width; x++) change[x] = plus(change[x], scaled(basis[x], weight));
    }
    const float floor = job->pupil_floor;
    for (int64_t x = 0; x < width; x++)
        varied[x] = plus(change[x], times(main[x], beyond_tangent(turning_of(main[x], change[x], floor))));
}

/* From the gradient by one strip of the first mode, which becomes that by the change. */
static void vary_probe_back(const Job *job, Work *work, int64_t frame, int64_t strip, Complex *gradient, int adds) {
    const int64_t first = rows_at(work, 0, strip), width = job->width;
    const Complex *main = work->spectrum + first, *change = work->change + first;
    Complex *by_main = work->by_spectrum + first;
    const float floor = job->pupil_floor;
    for (int64_t x = 0; x < width; x++) {
        const Turning turning = turning_of(main[x], change[x], floor);
        const Complex bending = {turning.slope * turning.turn.re - 1, turning.slope * turning.turn.im};
        const Real pull = turning.weight * times_conjugate(gradient[x], times(main[x], bending)).im;
        const Complex through_phase = minus(times_i(change[x], -1), scaled(main[x], 2 * turning.phase_rad));
        by_main[x] = plus(by_main[x], times_conjugate(gradient[x], beyond_tangent(turning)));
        by_main[x] = plus(by_main[x], scaled(through_phase, pull));
        gradient[x] = plus(gradient[x], scaled(times_i(main[x], 1), pull));
    }
    for (int64_t index = 0; index < job->basis_probes; index++) {
        const Complex *basis = work->spectrum + rows_at(work, job->probe_modes + index, strip);
        Complex *by_basis = work->by_spectrum + rows_at(work, job->probe_modes + index, strip);
        const Real weight = all(job->probe_weights.value[frame * job->basis_probes + index]);
        Real by_weight = {0};
        for (int64_t x = 0; x < job->width; x++) {
            by_weight += times_conjugate(gradient[x], basis[x]).re;
            by_basis[x] = plus(by_basis[x], scaled(gradient[x], weight));
        }
        if (!job->probe_weights.gradient) continue;
        float *sum = job->probe_weights.gradient + job->rows[frame] * job->basis_probes + index;
        *sum = total(by_weight) + (adds ? *sum : 0);
    }
}

INLINE Factor shift_of(const Work *work, int64_t moment) {
    return factor_at(work, work->probe_shifts + moment * factor_length(work));
}

/* A shift's factor also normalises the FFTs, and shares the beam among the object's modes and the moments. */
static void make_shifts(const Job *job, Work *work, int64_t frame) {
    const float pixels = job->height * job->width;
    const float amplitude = 1 / ((job->is_near ? sqrtf(pixels) : pixels) * sqrtf(job->specimen_modes * job->moments));
    for (int64_t moment = 0; moment < job->moments; moment++) {
        Fresnel phase = {0};
        for (int axis = 0; axis < 2; axis++) {
            phase.shift_px[axis] = job->positions.value[2 * frame + axis];
            if (job->travel.value) phase.shift_px[axis] += job->travel.value[2 * (frame * job->moments + moment) + axis];
        }
        make_factor(job, phase, amplitude, shift_of(work, moment));
    }
}

static void illuminate(const Job *job, Work *work, int64_t frame) {
    const int64_t beams = job->probe_modes * job->moments;
    make_shifts(job, work, frame);
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        if (job->basis_probes) vary_probe(job, work, frame, strip);
        for (int64_t moment = 0; moment < job->moments; moment++) {
            fill_strip(job, shift_of(work, moment), strip, work->other_line);
            for (int64_t mode = 0; mode < job->probe_modes; mode++) {
                const Complex *spectrum = spectrum_of(job, work, mode, strip);
                for (int64_t x = 0; x < job->width; x++) work->line[x] = times(spectrum[x], work->other_line[x]);
                ifft(work->x, work->line, work->line, work->scratch);
                for (int64_t copy = mode * job->moments + moment; copy < work->modes; copy += beams)
                    hand_over(work->line, job->width, strip, work->incident + copy * work->plane, job->height);
            }
        }
    }
}

static void illuminate_back(const Job *job, Work *work, int64_t frame) {
    const int64_t beams = job->probe_modes * job->moments;
    clear_by_phase(job, work);
    for (int64_t strip = 0; strip < strips_in(job->height); strip++)
        for (int64_t moment = 0; moment < job->moments; moment++) {
            fill_strip(job, shift_of(work, moment), strip, work->other_line);
            for (int64_t mode = 0; mode < job->probe_modes; mode++) {
                Complex *line = work->line, *by_wave = work->fourier + rows_at(work, mode * job->moments + moment, strip);
                Complex *by_spectrum = work->by_spectrum + rows_at(work, mode, strip);
                for (int64_t copy = beams; copy < work->modes; copy += beams)
                    for (int64_t x = 0; x < job->width; x++) by_wave[x] = plus(by_wave[x], by_wave[copy * work->plane + x]);
                fft(work->x, by_wave, line, work->scratch);
                for (int64_t x = 0; x < job->width; x++) line[x] = times_conjugate(line[x], work->other_line[x]);
                if (job->positions.gradient) add_by_phase(job, work, 0, strip, spectrum_of(job, work, mode, strip), line);
                if (job->basis_probes && !mode) vary_probe_back(job, work, frame, strip, line, strip || moment);
                else
                    for (int64_t x = 0; x < job->width; x++) by_spectrum[x] = plus(by_spectrum[x], line[x]);
            }
        }
    if (!job->positions.gradient) return;
    const Fresnel gradient = by_fresnel(job, work, 0);
    float *by_position = job->positions.gradient + 2 * job->rows[frame];
    for (int axis = 0; axis < 2; axis++) by_position[axis] = gradient.shift_px[axis] + (job->is_near ? by_position[axis] : 0);
}
