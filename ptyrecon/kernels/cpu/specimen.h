/* A frame's windows on the object's slices, and the waves' passage through them. */
#pragma once

#include "free_space.h"

/* Where eight pixels of a window's row lie among the slices. */
INLINE int64_t on_canvas(const Job *job, int64_t frame, int64_t slice, int64_t y, int64_t strip) {
    const int64_t *corner = job->corners + 2 * frame;
    return 2 * ((slice * job->canvas_height + corner[0] + y) * job->canvas_width + corner[1] + strip * LANES);
}

INLINE int64_t mode_offset(const Job *job, int64_t mode) {
    return 2 * mode * job->slices * job->canvas_height * job->canvas_width;
}

/* An object mode over the object. */
INLINE Complex mode_factor(const Job *job, int64_t mode, int64_t at, int64_t count) {
    Complex factor = load_some_pairs(job->object_modes.value + mode_offset(job, mode) + at, count);
    factor.re += 1;
    return factor;
}

INLINE Complex transmission_at(const Job *job, int64_t mode, int64_t at, int64_t count) {
    const Complex mean = load_some_pairs(job->object.value + at, count);
    return job->object_modes.value ? times(mean, mode_factor(job, mode, at, count)) : mean;
}

INLINE Complex *patch_of(const Job *job, const Work *work, int64_t slice, int64_t sheet, int64_t strip) {
    return work->patches + columns_at(work, slice * work->sheets + sheet, strip);
}

INLINE int64_t block_bottom(const Job *job, int64_t top) { return top + LANES < job->height ? top + LANES : job->height; }

/* Both take eight rows at a time, so that neither the canvas nor the strips are visited a line at a time.
 * The job is copied, so that the compiler knows that no store changes it.
 */
static void gather_patch(const Job *given, Work *work, int64_t frame, int64_t slice, int64_t mode) {
    const Job copy = *given, *job = &copy;
    for (int64_t top = 0; top < job->height; top += LANES)
        for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
            Complex *patch = patch_of(job, work, slice, mode * job->colours, strip);
            int64_t at = on_canvas(job, frame, slice, top, strip);
            for (int64_t y = top; y < block_bottom(job, top); y++, at += 2 * job->canvas_width)
                patch[y] = transmission_at(job, mode, at, job->width - strip * LANES);
        }
}

INLINE void add_to_canvas(const Job *job, int64_t mode, int64_t at, int64_t count, Complex gradient) {
    if (job->object_modes.gradient) {
        const Complex by_mode = times_conjugate(gradient, load_some_pairs(job->object.value + at, count));
        store_some_pairs(job->object_modes.gradient + mode_offset(job, mode) + at, by_mode, 1, count);
    }
    if (job->object_modes.value) gradient = times_conjugate(gradient, mode_factor(job, mode, at, count));
    if (job->object.gradient) store_some_pairs(job->object.gradient + at, gradient, 1, count);
}

static void scatter_patch(const Job *given, Work *work, int64_t frame, int64_t slice, int64_t mode) {
    const Job copy = *given, *job = &copy;
    for (int64_t top = 0; top < job->height; top += LANES)
        for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
            const Complex *patch = patch_of(job, work, slice, mode * job->colours, strip);
            int64_t at = on_canvas(job, frame, slice, top, strip);
            for (int64_t y = top; y < block_bottom(job, top); y++, at += 2 * job->canvas_width)
                add_to_canvas(job, mode, at, job->width - strip * LANES, patch[y]);
        }
}

/* The beam's shift on the detector is a phase ramp on the exit wave. It is folded into the last slice's patch,
 * which a colour's waves share.
 */
static float cycles_per_shift(const Job *job, int64_t index, int64_t length) {
    return (float)(job->oversample * (index - length / 2)) / length;
}

/* A longer wave needs a gentler ramp to go as far on the detector. */
INLINE float ramp_rad_per_cycle(const Job *job, int64_t sheet) { return TWO_PI / job->ratios[sheet % job->colours]; }

static Complex exit_ramp_x(const Job *job, int64_t frame, int64_t sheet, int64_t strip) {
    const float slope = ramp_rad_per_cycle(job, sheet) * job->beam_shift.value[2 * frame + 1];
    Complex ramp;
    for (int lane = 0; lane < LANES; lane++) {
        const float angle = slope * cycles_per_shift(job, strip * LANES + lane, job->width);
        ramp.re[lane] = cosf(angle), ramp.im[lane] = sinf(angle);
    }
    return ramp;
}

static void make_exit_ramp_y(const Job *job, Work *work, int64_t frame, int64_t sheet) {
    const float slope = ramp_rad_per_cycle(job, sheet) * job->beam_shift.value[2 * frame];
    for (int64_t y = 0; y < job->height; y++) {
        const float angle = slope * cycles_per_shift(job, y, job->height);
        work->exit_ramp_y[y] = (Complex){all(cosf(angle)), all(sinf(angle))};
    }
}

static void shift_beam(const Job *job, Work *work, int64_t frame) {
    for (int64_t sheet = 0; sheet < work->sheets; sheet++) {
        make_exit_ramp_y(job, work, frame, sheet);
        for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
            const Complex along_x = exit_ramp_x(job, frame, sheet, strip);
            Complex *patch = patch_of(job, work, job->slices - 1, sheet, strip);
            for (int64_t y = 0; y < job->height; y++) patch[y] = times(patch[y], times(along_x, work->exit_ramp_y[y]));
        }
    }
}

/* Takes the ramp out of the last slice's gradient, and gives the gradient by the shift. */
static void shift_beam_back(const Job *job, Work *work, int64_t frame) {
    const int64_t slice = job->slices - 1;
    double by_shift[2] = {0};
    for (int64_t sheet = 0; sheet < work->sheets; sheet++) {
        const int64_t mode = sheet / job->colours;
        const float rad_per_cycle = ramp_rad_per_cycle(job, sheet);
        if (job->colours > 1) make_exit_ramp_y(job, work, frame, sheet);
        for (int64_t strip = 0; strip < strips_in(job->width); strip++) {
            const Complex along_x = exit_ramp_x(job, frame, sheet, strip);
            Complex *gradient = patch_of(job, work, slice, sheet, strip);
            Real by_column = {0}, along_y = {0};
            for (int64_t y = 0; y < job->height; y++) {
                gradient[y] = times_conjugate(gradient[y], times(along_x, work->exit_ramp_y[y]));
                if (!job->beam_shift.gradient) continue;
                const int64_t at = on_canvas(job, frame, slice, y, strip);
                Complex patch = transmission_at(job, mode, at, job->width - strip * LANES);
                if (job->colours > 1) patch = times(patch, work->dispersion[gradient - work->patches + y]);
                const Real by_phase = times_conjugate(gradient[y], patch).im;
                by_column += by_phase, along_y += by_phase * cycles_per_shift(job, y, job->height);
            }
            by_shift[0] += rad_per_cycle * total(along_y);
            for (int lane = 0; lane < LANES; lane++)
                by_shift[1] += rad_per_cycle * by_column[lane] * cycles_per_shift(job, strip * LANES + lane, job->width);
        }
    }
    for (int axis = 0; job->beam_shift.gradient && axis < 2; axis++)
        job->beam_shift.gradient[2 * job->rows[frame] + axis] = by_shift[axis];
}

static void pass_slice(const Job *job, Work *work, int64_t slice) {
    const int64_t sharing = work->modes / work->sheets;
    for (int64_t strip = 0; strip < strips_in(job->width); strip++)
        for (int64_t mode = 0; mode < work->modes; mode++) {
            const Complex *patch = patch_of(job, work, slice, mode / sharing, strip);
            Complex *incident = work->incident + columns_at(work, slice * work->modes + mode, strip);
            ifft(work->y, incident, incident, work->scratch);
            for (int64_t y = 0; y < job->height; y++) work->line[y] = times(incident[y], patch[y]);
            fft(work->y, work->line, work->line, work->scratch);
            hand_over(work->line, job->height, strip, work->fourier + mode * work->plane, job->width);
        }
}

/* Leaves the slice's gradient in the place of its patch. */
static void pass_slice_back(const Job *job, Work *work, int64_t slice, int goes_on) {
    const int64_t sharing = work->modes / work->sheets;
    for (int64_t strip = 0; strip < strips_in(job->width); strip++)
        for (int64_t mode = 0; mode < work->modes; mode++) {
            const int64_t on_sheet = mode % sharing;
            const Complex *incident = work->incident + columns_at(work, slice * work->modes + mode, strip);
            Complex *patch = patch_of(job, work, slice, mode / sharing, strip);
            Complex *gradient = on_sheet + 1 == sharing ? patch : work->other_line;
            ifft(work->y, work->back + columns_at(work, mode, strip), work->line, work->scratch);
            for (int64_t y = 0; y < job->height; y++) {
                Complex share = times_conjugate(work->line[y], incident[y]);
                work->line[y] = times_conjugate(work->line[y], patch[y]);
                gradient[y] = on_sheet ? plus(work->other_line[y], share) : share;
            }
            if (!goes_on) continue;
            fft(work->y, work->line, work->line, work->scratch);
            hand_over(work->line, job->height, strip, work->fourier + mode * work->plane, job->width);
        }
}
