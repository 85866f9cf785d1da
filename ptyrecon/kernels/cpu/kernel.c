/* The kernel of kernels/reference.py in float32, for a CPU.
 *
 * Each pointwise step on a wave happens between two FFTs of one strip, while that is in the fastest cache.
 * Threads take whole frames, and add their gradients in a fixed order.
 */
#include "detector.h"
#include "dispersion.h"
#include "probe.h"
#include "specimen.h"

#ifdef _OPENMP
#include <omp.h>
#else
static int omp_get_thread_num(void) { return 0; }
#endif

static void *take(uintptr_t *next, int64_t count) {
    *next += count * sizeof(Complex);
    return (void *)(*next - count * sizeof(Complex));
}

static float *take_floats(uintptr_t *next, int64_t count) { return take(next, (count + SLACK) / (2 * LANES) + 1); }

static void lay_out_waves(const Job *job, uintptr_t *next, Work *work) {
    const int64_t plane = work->plane, wave = work->modes * plane;
    work->by_spectrum = take(next, (job->probe_modes + job->basis_probes) * plane);
    work->change = take(next, job->basis_probes ? plane : 0);
    work->varied = take(next, job->basis_probes ? plane : 0);
    work->patches = take(next, job->slices * work->sheets * plane);
    work->dispersion = take(next, job->colours > 1 ? job->slices * work->sheets * plane : 0);
    work->incident = take(next, job->slices * wave);
    work->fourier = take(next, wave);
    work->back = take(next, wave);
    work->kept_spectra = take(next, job->thickness.gradient ? (job->slices - 1) * wave : 0);
    work->near_spectra = take(next, job->is_near ? wave : 0);
    work->gap = take(next, job->slices > 1 ? job->colours * plane : 0);
    work->to_detector = take(next, job->is_near ? plane : 0);
}

static void lay_out_lines(const Job *job, uintptr_t *next, Work *work) {
    const int64_t longer = longer_strip(work);
    const int64_t taps = job->along_x.taps > job->along_y.taps ? job->along_x.taps : job->along_y.taps;
    work->line = take(next, longer + taps + 3);
    work->other_line = take(next, longer + taps + 3);
    work->scratch = take(next, 2 * longer);
    work->real_line = take(next, longer);
    work->exit_ramp_y = take(next, longer);
    work->by_row = take(next, job->colours * longer);
    work->by_column = work->by_row + job->colours * longer;
    work->probe_shifts = take(next, job->moments * factor_length(work));
    work->factor = factor_at(work, take(next, factor_length(work)));
}

static void lay_out_frames(const Job *job, uintptr_t *next, Work *work) {
    const int64_t halo = job->spread_height > job->spread_width ? job->spread_height : job->spread_width;
    const int64_t border = halo > 2 * MAX_REACH_PX ? halo : 2 * MAX_REACH_PX;
    float **frames[] = {&work->beam,       &work->half_spread, &work->spread,        &work->slope,
                        &work->half_slope, &work->spare,       &work->by_background, &work->background_curvature};
    work->intensity = take_floats(next, work->column * work->row);
    for (size_t index = 0; index < sizeof frames / sizeof *frames; index++)
        *frames[index] = take_floats(next, frame_pixels(job));
    work->haloed = take_floats(next, (job->frame_height + border) * (job->frame_width + border));
}

/* Divide the memory from `start`, which is aligned. Returns the end of this thread's part. */
static uintptr_t lay_out(const Job *job, uintptr_t start, int64_t thread, Work *work) {
    *work = (Work){
        .y = {job->height, job->turns_y, job->radices_y, job->turns_y + 2 * job->height},
        .x = {job->width, job->turns_x, job->radices_x, job->turns_x + 2 * job->width},
        .modes = job->specimen_modes * job->probe_modes * job->moments,
        .sheets = job->specimen_modes * job->colours,
        .column = filled_up(job->height),
        .row = filled_up(job->width),
        .gap_phase = {{NAN}},
    };
    work->plane = work->column * work->row / LANES + 5; /* planes a power of two apart would share cache sets */
    work->spectrum = take(&start, (job->probe_modes + job->basis_probes) * work->plane);
    for (int64_t passed = 0; passed <= thread; passed++) {
        lay_out_waves(job, &start, work);
        lay_out_lines(job, &start, work);
        lay_out_frames(job, &start, work);
    }
    return start;
}

int64_t memory_bytes(const Job *job) {
    Work work;
    return lay_out(job, 0, job->threads - 1, &work);
}

/* Those of the gap before a slice, if the thickness needs them. */
static Complex *kept_spectra(const Job *job, Work *work, int64_t slice) {
    return job->thickness.gradient ? work->kept_spectra + (slice - 1) * work->modes * work->plane : NULL;
}

static void run_frame(const Job *job, Work *work, int64_t frame) {
    const int reaches_probe =
        job->probe.gradient || job->positions.gradient || job->probe_weights.gradient || job->probe_basis.gradient;
    const int goes_back = reaches_probe || job->object.gradient || job->object_modes.gradient ||
                          job->beam_shift.gradient || job->thickness.gradient;
    const int64_t shifted_slice = job->beam_shift.value ? job->slices - 1 : -1;
    illuminate(job, work, frame);
    if (job->slices > 1) make_gap(job, work, frame);
    for (int64_t slice = 0; slice < job->slices; slice++) {
        Complex *incident = work->incident + slice * work->modes * work->plane;
        if (slice) propagate(job, work, work->gap, incident, kept_spectra(job, work, slice));
        for (int64_t mode = 0; mode < job->specimen_modes; mode++) {
            gather_patch(job, work, frame, slice, mode);
            if (job->colours > 1) disperse(job, work, slice, mode);
        }
        if (slice == shifted_slice) shift_beam(job, work, frame);
        pass_slice(job, work, slice);
    }
    if (job->comparison == REFLECT_WAVES) reflect_waves(job, work, frame);
    else if (job->comparison == FIT_WAVES) fit_waves(job, work, frame);
    else compare_counts(job, work, frame, goes_back);
    if (!goes_back) return;
    clear_by_phase(job, work);
    for (int64_t slice = job->slices - 1; slice >= 0; slice--) {
        pass_slice_back(job, work, slice, slice || reaches_probe);
        if (slice == shifted_slice) shift_beam_back(job, work, frame);
        for (int64_t mode = 0; job->colours > 1 && mode < job->specimen_modes; mode++)
            disperse_back(job, work, slice, mode);
        if (slice) propagate_back(job, work, work->gap, kept_spectra(job, work, slice));
    }
    if (job->thickness.gradient && job->slices > 1) add_by_thickness(job, work);
    if (reaches_probe) illuminate_back(job, work, frame);
}

static void scatter_patches(const Job *job, Work *work, int64_t frame) {
    if (!job->object.gradient && !job->object_modes.gradient) return;
    for (int64_t slice = 0; slice < job->slices; slice++)
        for (int64_t mode = 0; mode < job->specimen_modes; mode++) scatter_patch(job, work, frame, slice, mode);
}

/* The probe's modes are followed by the basis probes. Returns where one lies in Python's arrays. */
static int64_t find_spectrum(const Job *job, int64_t plane, const Unknown **unknown) {
    const int is_basis = plane >= job->probe_modes;
    *unknown = is_basis ? &job->probe_basis : &job->probe;
    return 2 * (is_basis ? plane - job->probe_modes : plane) * job->height * job->width;
}

static void read_spectra(const Job *job, Work *work, int64_t strip) {
    for (int64_t plane = 0; plane < job->probe_modes + job->basis_probes; plane++) {
        const Unknown *unknown;
        const int64_t at = find_spectrum(job, plane, &unknown);
        read_complex_rows(unknown->value + at, job->height, job->width, strip, work->spectrum + rows_at(work, plane, strip));
    }
}

static void add_spectra(const Job *job, const Work *work, int64_t strip) {
    for (int64_t plane = 0; plane < job->probe_modes + job->basis_probes; plane++) {
        const Unknown *unknown;
        const int64_t at = find_spectrum(job, plane, &unknown);
        const Complex *gradient = work->by_spectrum + rows_at(work, plane, strip);
        if (unknown->gradient) write_complex_rows(gradient, job->height, job->width, strip, unknown->gradient + at, 1);
    }
}

static void clear_sums(const Job *job, Work *work) {
    memset(work->by_spectrum, 0, (job->probe_modes + job->basis_probes) * work->plane * sizeof(Complex));
    if (!job->background.gradient) return;
    memset(work->by_background, 0, filled_up(frame_pixels(job)) * sizeof(float));
    memset(work->background_curvature, 0, filled_up(frame_pixels(job)) * sizeof(float));
}

static void add_other_sums(const Job *job, const Work *work) {
    if (job->thickness.gradient) *job->thickness.gradient += work->by_thickness;
    if (job->blur.gradient) *job->blur.gradient += work->by_blur;
    if (!job->background.gradient) return;
    for (int64_t at = 0; at < frame_pixels(job); at++) job->background.gradient[at] += work->by_background[at];
    for (int64_t at = 0; job->background.curvature && at < frame_pixels(job); at++)
        job->background.curvature[at] += work->background_curvature[at];
}

/* Returns 0, or 1 without doing anything if a window is not on the canvas. */
int64_t run(const Job *job) {
    for (const int64_t *corner = job->corners; corner < job->corners + 2 * job->frames; corner += 2)
        if (corner[0] < 0 || corner[0] > job->canvas_height - job->height || corner[1] < 0 ||
            corner[1] > job->canvas_width - job->width)
            return 1;
    int64_t threads = 0;
#pragma omp parallel num_threads(job->threads)
    {
        Work work;
        lay_out(job, (uintptr_t)job->memory, omp_get_thread_num(), &work);
        clear_sums(job, &work);
#pragma omp atomic
        threads++;
#pragma omp for schedule(static)
        for (int64_t strip = 0; strip < strips_in(job->height); strip++) read_spectra(job, &work, strip);
#pragma omp for ordered schedule(static, 1)
        for (int64_t frame = 0; frame < job->frames; frame++) {
            run_frame(job, &work, frame);
#pragma omp ordered
            scatter_patches(job, &work, frame);
        }
#pragma omp for ordered schedule(static, 1) nowait
        for (int64_t thread = 0; thread < threads; thread++) {
#pragma omp ordered
            add_other_sums(job, &work);
        }
#pragma omp for schedule(static)
        for (int64_t strip = 0; strip < strips_in(job->height); strip++)
            for (int64_t thread = 0; thread < threads; thread++) {
                lay_out(job, (uintptr_t)job->memory, thread, &work);
                add_spectra(job, &work, strip);
            }
    }
    return 0;
}
