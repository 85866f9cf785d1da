/* From the probe's spectrum to the waves that fall on the first slice, and back. */
#pragma once

#include "free_space.h"

INLINE const Complex *spectrum_of(const Job *job, const Work *work, int64_t mode, int64_t strip) {
    return (job->basis_probes && !mode ? work->varied : work->spectrum) + rows_at(work, mode, strip);
}

static void vary_probe(const Job *job, Work *work, int64_t frame, int64_t strip) {
    Complex *varied = work->varied + rows_at(work, 0, strip);
    for (int64_t index = 0; index < job->basis_probes; index++) {
        const Complex *so_far = index ? varied : work->spectrum + rows_at(work, 0, strip);
        const Complex *basis = work->spectrum + rows_at(work, job->probe_modes + index, strip);
        const Real weight = all(job->probe_weights.value[frame * job->basis_probes + index]);
        for (int64_t x = 0; x < job->width; x++) varied[x] = plus(so_far[x], scaled(basis[x], weight));
    }
}

/* From the gradient by one strip of the first mode. */
static void vary_probe_back(const Job *job, Work *work, int64_t frame, int64_t strip, const Complex *gradient) {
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
        *sum = total(by_weight) + (strip ? *sum : 0);
    }
}

/* The shift's factor also normalises the FFTs, and shares the beam among the object's modes. */
static void illuminate(const Job *job, Work *work, int64_t frame) {
    const float *shift_px = job->positions.value + 2 * frame, pixels = job->height * job->width;
    const float amplitude = 1 / ((job->is_near ? sqrtf(pixels) : pixels) * sqrtf(job->specimen_modes));
    make_factor(job, (Fresnel){.shift_px = {shift_px[0], shift_px[1]}}, amplitude, work->probe_shift);
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        fill_strip(job, work->probe_shift, strip, work->other_line);
        vary_probe(job, work, frame, strip);
        for (int64_t mode = 0; mode < job->probe_modes; mode++) {
            const Complex *spectrum = spectrum_of(job, work, mode, strip);
            for (int64_t x = 0; x < job->width; x++) work->line[x] = times(spectrum[x], work->other_line[x]);
            ifft(work->x, work->line, work->line, work->scratch);
            for (int64_t copy = mode; copy < work->modes; copy += job->probe_modes)
                hand_over(work->line, job->width, strip, work->incident + copy * work->plane, job->height);
        }
    }
}

static void illuminate_back(const Job *job, Work *work, int64_t frame) {
    clear_by_phase(job, work);
    for (int64_t strip = 0; strip < strips_in(job->height); strip++) {
        fill_strip(job, work->probe_shift, strip, work->other_line);
        for (int64_t mode = 0; mode < job->probe_modes; mode++) {
            Complex *line = work->line, *by_wave = work->fourier + rows_at(work, mode, strip);
            Complex *by_spectrum = work->by_spectrum + rows_at(work, mode, strip);
            for (int64_t copy = job->probe_modes; copy < work->modes; copy += job->probe_modes)
                for (int64_t x = 0; x < job->width; x++) by_wave[x] = plus(by_wave[x], by_wave[copy * work->plane + x]);
            fft(work->x, by_wave, line, work->scratch);
            for (int64_t x = 0; x < job->width; x++) {
                line[x] = times_conjugate(line[x], work->other_line[x]);
                by_spectrum[x] = plus(by_spectrum[x], line[x]);
            }
            if (job->positions.gradient) add_by_phase(job, work, strip, spectrum_of(job, work, mode, strip), line);
            if (!mode) vary_probe_back(job, work, frame, strip, line);
        }
    }
    if (!job->positions.gradient) return;
    const Fresnel gradient = by_fresnel(job, work);
    float *by_position = job->positions.gradient + 2 * job->rows[frame];
    for (int axis = 0; axis < 2; axis++) by_position[axis] = gradient.shift_px[axis] + (job->is_near ? by_position[axis] : 0);
}
