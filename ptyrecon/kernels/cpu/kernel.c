/* The far-field kernel of kernels/reference.py in float32, for a CPU.
 *
 * Each pointwise step happens between two FFTs of one strip, while that is in the fastest cache. Threads take
 * whole frames, and add their gradients in a fixed order.
 */
#include "detector.h"

#ifdef _OPENMP
#include <omp.h>
#else
static int omp_get_thread_num(void) { return 0; }
#endif

#define TWO_PI 6.283185307179586

/* Planes a power of two apart would share their cache sets. */
static int64_t plane_size(const Job *job) { return job->height * job->width / LANES + 5; }

static void *take(uintptr_t *next, int64_t count) {
    *next += count * sizeof(Complex);
    return (void *)(*next - count * sizeof(Complex));
}

/* Divide the memory from `start`, which is aligned. Returns the end of this thread's part. */
static uintptr_t lay_out(const Job *job, uintptr_t start, int64_t thread, Work *work) {
    const int64_t plane = plane_size(job), modes = job->modes;
    const int64_t longer = job->height > job->width ? job->height : job->width;
    *work = (Work){{job->height, job->turns_y}, {job->width, job->turns_x}, .plane = plane};
    work->spectrum = take(&start, modes * plane), work->transfer = take(&start, plane);
    work->good = take(&start, plane), work->background = work->good + plane;
    for (int64_t passed = 0; passed <= thread; passed++) {
        work->patches = take(&start, job->slices * plane), work->incident = take(&start, job->slices * modes * plane);
        work->fourier = take(&start, modes * plane), work->back = take(&start, modes * plane);
        work->by_spectrum = take(&start, modes * plane), work->by_background = take(&start, plane);
        work->excess = take(&start, plane), work->ramp_x = take(&start, longer);
        work->ramp_y = take(&start, longer);
        work->line = take(&start, longer + 3), work->other_line = take(&start, longer + 3);
        work->scratch = take(&start, 2 * longer), work->model = take(&start, longer);
        work->counts = work->model + longer, work->slope = take(&start, longer);
        work->is_recorded = work->slope + longer;
    }
    return start;
}

int64_t memory_bytes(const Job *job) {
    Work work;
    return lay_out(job, 0, job->threads - 1, &work);
}

static float cycles_per_px(int64_t index, int64_t length) {
    return (float)(index < length / 2 ? index : index - length) / length;
}

/* The phase ramp of one strip, in `other_line`. It also carries the normalisation of the FFTs. */
static void make_ramp(const Job *job, Work *work, int64_t frame, int64_t strip) {
    const float *shift_px = job->positions.value + 2 * frame;
    Complex along_y;
    for (int64_t x = 0; strip == 0 && x < job->width; x++) {
        float angle = -TWO_PI * shift_px[1] * cycles_per_px(x, job->width);
        work->ramp_x[x] = (Complex){all(cosf(angle)), all(sinf(angle))};
    }
    for (int lane = 0; lane < LANES; lane++) {
        float angle = -TWO_PI * shift_px[0] * cycles_per_px(strip * LANES + lane, job->height);
        along_y.re[lane] = cosf(angle), along_y.im[lane] = sinf(angle);
    }
    along_y = scaled(along_y, all(1.f / (job->height * job->width)));
    for (int64_t x = 0; x < job->width; x++) work->other_line[x] = times(along_y, work->ramp_x[x]);
}

static int64_t window_row(const Job *job, int64_t frame, int64_t slice, int64_t y) {
    const int64_t *corner = job->corners + 2 * frame;
    return 2 * ((slice * job->canvas_height + corner[0] + y) * job->canvas_width + corner[1]);
}

/* Both take eight rows at a time, so that neither the canvas nor the strips are visited a line at a time. */
static void gather_patch(const Job *job, Work *work, int64_t frame, int64_t slice) {
    Complex *patch = work->patches + slice * work->plane;
    for (int64_t top = 0; top < job->height; top += LANES)
        for (int64_t strip = 0; strip < job->width / LANES; strip++)
            for (int64_t y = top; y < top + LANES; y++)
                patch[strip * job->height + y] =
                    load_pairs(job->object.value + window_row(job, frame, slice, y) + 2 * LANES * strip);
}

static void scatter_patch(const Job *job, Work *work, int64_t frame, int64_t slice) {
    const Complex *patch = work->patches + slice * work->plane;
    for (int64_t top = 0; top < job->height; top += LANES)
        for (int64_t strip = 0; strip < job->width / LANES; strip++)
            for (int64_t y = top; y < top + LANES; y++)
                store_pairs(job->object.gradient + window_row(job, frame, slice, y) + 2 * LANES * strip,
                            patch[strip * job->height + y], 1);
}

/* The beam's shift on the detector is a phase ramp on the exit wave. It is folded into the last slice's patch,
 * which all modes share.
 */
static float cycles_from_centre(int64_t index, int64_t length) { return (float)(index - length / 2) / length; }

static Complex exit_ramp_x(const Job *job, int64_t frame, int64_t strip) {
    Complex ramp;
    for (int lane = 0; lane < LANES; lane++) {
        float angle = TWO_PI * job->beam_shift.value[2 * frame + 1] * cycles_from_centre(strip * LANES + lane, job->width);
        ramp.re[lane] = cosf(angle), ramp.im[lane] = sinf(angle);
    }
    return ramp;
}

static void shift_beam(const Job *job, Work *work, int64_t frame) {
    for (int64_t y = 0; y < job->height; y++) {
        float angle = TWO_PI * job->beam_shift.value[2 * frame] * cycles_from_centre(y, job->height);
        work->ramp_y[y] = (Complex){all(cosf(angle)), all(sinf(angle))};
    }
    for (int64_t strip = 0; strip < job->width / LANES; strip++) {
        Complex *patch = work->patches + (job->slices - 1) * work->plane + strip * job->height;
        const Complex along_x = exit_ramp_x(job, frame, strip);
        for (int64_t y = 0; y < job->height; y++) patch[y] = times(patch[y], times(along_x, work->ramp_y[y]));
    }
}

/* Takes the ramp out of the last slice's gradient, and gives the gradient by the shift. */
static void shift_beam_back(const Job *job, Work *work, int64_t frame) {
    const int64_t slice = job->slices - 1;
    double by_shift[2] = {0};
    for (int64_t strip = 0; strip < job->width / LANES; strip++) {
        Complex *gradient = work->patches + slice * work->plane + strip * job->height;
        const Complex along_x = exit_ramp_x(job, frame, strip);
        Real by_column = {0}, along_y = {0};
        for (int64_t y = 0; y < job->height; y++) {
            gradient[y] = times_conjugate(gradient[y], times(along_x, work->ramp_y[y]));
            if (!job->beam_shift.gradient) continue;
            Complex patch = load_pairs(job->object.value + window_row(job, frame, slice, y) + 2 * LANES * strip);
            Real by_phase = times_conjugate(gradient[y], patch).im;
            by_column += by_phase, along_y += by_phase * cycles_from_centre(y, job->height);
        }
        by_shift[0] += total(along_y);
        for (int lane = 0; lane < LANES; lane++)
            by_shift[1] += by_column[lane] * cycles_from_centre(strip * LANES + lane, job->width);
    }
    for (int axis = 0; job->beam_shift.gradient && axis < 2; axis++)
        job->beam_shift.gradient[2 * job->rows[frame] + axis] = TWO_PI * by_shift[axis];
}

static void shift_probe(const Job *job, Work *work, int64_t frame) {
    for (int64_t strip = 0; strip < job->height / LANES; strip++) {
        make_ramp(job, work, frame, strip);
        for (int64_t mode = 0; mode < job->modes; mode++) {
            const Complex *spectrum = work->spectrum + mode * work->plane + strip * job->width;
            for (int64_t x = 0; x < job->width; x++) work->line[x] = times(spectrum[x], work->other_line[x]);
            ifft(work->x, work->line, work->line, work->scratch);
            hand_over(work->line, job->width, strip, work->incident + mode * work->plane, job->height);
        }
    }
}

static void shift_probe_back(const Job *job, Work *work, int64_t frame) {
    double by_shift[2] = {0};
    for (int64_t strip = 0; strip < job->height / LANES; strip++) {
        Real by_row = {0}, along_x = {0};
        make_ramp(job, work, frame, strip);
        for (int64_t mode = 0; mode < job->modes; mode++) {
            const int64_t first = mode * work->plane + strip * job->width;
            fft(work->x, work->fourier + first, work->line, work->scratch);
            for (int64_t x = 0; x < job->width; x++) {
                Complex share = times_conjugate(work->line[x], work->other_line[x]);
                work->by_spectrum[first + x] = plus(work->by_spectrum[first + x], share);
                if (!job->positions.gradient) continue;
                Real by_phase = times_conjugate(work->spectrum[first + x], share).im;
                by_row += by_phase, along_x += by_phase * cycles_per_px(x, job->width);
            }
        }
        for (int lane = 0; lane < LANES; lane++)
            by_shift[0] += by_row[lane] * cycles_per_px(strip * LANES + lane, job->height);
        by_shift[1] += total(along_x);
    }
    for (int axis = 0; job->positions.gradient && axis < 2; axis++)
        job->positions.gradient[2 * job->rows[frame] + axis] = TWO_PI * by_shift[axis];
}

static void pass_slice(const Job *job, Work *work, int64_t slice) {
    for (int64_t strip = 0; strip < job->width / LANES; strip++) {
        const Complex *patch = work->patches + slice * work->plane + strip * job->height;
        for (int64_t mode = 0; mode < job->modes; mode++) {
            Complex *incident = work->incident + (slice * job->modes + mode) * work->plane + strip * job->height;
            ifft(work->y, incident, incident, work->scratch);
            for (int64_t y = 0; y < job->height; y++) work->line[y] = times(incident[y], patch[y]);
            fft(work->y, work->line, work->line, work->scratch);
            hand_over(work->line, job->height, strip, work->fourier + mode * work->plane, job->width);
        }
    }
}

/* Leaves the slice's gradient in the place of its patch. */
static void pass_slice_back(const Job *job, Work *work, int64_t slice, int goes_on) {
    for (int64_t strip = 0; strip < job->width / LANES; strip++) {
        Complex *patch = work->patches + slice * work->plane + strip * job->height;
        for (int64_t mode = 0; mode < job->modes; mode++) {
            const Complex *incident = work->incident + (slice * job->modes + mode) * work->plane + strip * job->height;
            Complex *gradient = mode + 1 == job->modes ? patch : work->other_line;
            ifft(work->y, work->back + mode * work->plane + strip * job->height, work->line, work->scratch);
            for (int64_t y = 0; y < job->height; y++) {
                Complex share = times_conjugate(work->line[y], incident[y]);
                work->line[y] = times_conjugate(work->line[y], patch[y]);
                gradient[y] = mode ? plus(work->other_line[y], share) : share;
            }
            if (!goes_on) continue;
            fft(work->y, work->line, work->line, work->scratch);
            hand_over(work->line, job->height, strip, work->fourier + mode * work->plane, job->width);
        }
    }
}

INLINE void propagate(const Job *job, Work *work, Complex *modes, int is_adjoint) {
    for (int64_t mode = 0; mode < job->modes; mode++)
        for (int64_t strip = 0; strip < job->height / LANES; strip++) {
            const Complex *transfer = work->transfer + strip * job->width;
            Complex *line = work->line;
            fft(work->x, work->fourier + mode * work->plane + strip * job->width, line, work->scratch);
            for (int64_t x = 0; x < job->width; x++)
                line[x] = is_adjoint ? times_conjugate(line[x], transfer[x]) : times(line[x], transfer[x]);
            ifft(work->x, line, line, work->scratch);
            hand_over(line, job->width, strip, modes + mode * work->plane, job->height);
        }
}

static void run_frame(const Job *job, Work *work, int64_t frame) {
    const int reaches_probe = job->probe.gradient || job->positions.gradient;
    const int goes_back = reaches_probe || job->object.gradient || job->beam_shift.gradient;
    const int64_t shifted_slice = job->beam_shift.value ? job->slices - 1 : -1;
    shift_probe(job, work, frame);
    for (int64_t slice = 0; slice < job->slices; slice++) {
        if (slice) propagate(job, work, work->incident + slice * job->modes * work->plane, 0);
        gather_patch(job, work, frame, slice);
        if (slice == shifted_slice) shift_beam(job, work, frame);
        pass_slice(job, work, slice);
    }
    if (job->comparison == REFLECT_WAVES) reflect_waves(job, work, frame);
    else if (job->comparison == FIT_WAVES) fit_waves(job, work, frame);
    else compare_counts(job, work, frame, goes_back);
    for (int64_t slice = job->slices - 1; goes_back && slice >= 0; slice--) {
        pass_slice_back(job, work, slice, slice || reaches_probe);
        if (slice == shifted_slice) shift_beam_back(job, work, frame);
        if (slice) propagate(job, work, work->back, 1);
    }
    if (reaches_probe) shift_probe_back(job, work, frame);
}

static void read_shared(const Job *job, Work *work, int64_t strip) {
    const int64_t width = job->width, rows = strip * LANES * width, first = strip * width;
    for (int64_t mode = 0; mode < job->modes; mode++)
        read_complex_rows(job->probe.value + 2 * (mode * job->height * width + rows), width,
                          work->spectrum + mode * work->plane + first);
    if (job->slices > 1) read_complex_rows(job->transfer + 2 * rows, width, work->transfer + first);
    if (job->good) read_real_rows(job->good + rows, width, work->good + first);
    if (job->background.value) read_real_rows(job->background.value + rows, width, work->background + first);
}

static void add_shared(const Job *job, const Work *work, int64_t strip) {
    const int64_t width = job->width, pixels = job->height * width, rows = strip * LANES * width;
    for (int64_t mode = 0; job->probe.gradient && mode < job->modes; mode++)
        write_complex_rows(work->by_spectrum + mode * work->plane + strip * width, width,
                           job->probe.gradient + 2 * (mode * pixels + rows), 1);
    const Real *by_background = work->by_background + strip * width;
    if (job->background.gradient) add_real_rows(by_background, width, job->background.gradient + rows);
    if (job->background.curvature) add_real_rows(by_background + work->plane, width, job->background.curvature + rows);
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
        memset(work.by_spectrum, 0, job->modes * work.plane * sizeof(Complex));
        if (job->background.gradient) memset(work.by_background, 0, 2 * work.plane * sizeof(Real));
#pragma omp atomic
        threads++;
#pragma omp for schedule(static)
        for (int64_t strip = 0; strip < job->height / LANES; strip++) read_shared(job, &work, strip);
#pragma omp for ordered schedule(static, 1)
        for (int64_t frame = 0; frame < job->frames; frame++) {
            run_frame(job, &work, frame);
#pragma omp ordered
            for (int64_t slice = 0; job->object.gradient && slice < job->slices; slice++)
                scatter_patch(job, &work, frame, slice);
        }
#pragma omp for schedule(static)
        for (int64_t strip = 0; strip < job->height / LANES; strip++)
            for (int64_t thread = 0; thread < threads; thread++) {
                lay_out(job, (uintptr_t)job->memory, thread, &work);
                add_shared(job, &work, strip);
            }
    }
    return 0;
}
