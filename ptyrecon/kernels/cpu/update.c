/* The gradient engine's update of a territory, in two passes. engines/object_step.py is its reference. */
#include <stdint.h>
#include <string.h>

#define BLOCK 4 /* pixels a side, as in territories.py */

/* `_Update` in update.py mirrors this. Real-split arrays are (slices, y, x, 2). */
typedef struct {
    int64_t slices, height, width, threads, is_potential, is_clamped, view_height, view_width;
    /* The first two pairs are factors on the real and the imaginary part. */
    double shared[2], differing[2], size, pace, floor, momentum;
    const float *usual_light;
    float *unknown, *velocity;
    /* The next three point at the territory's first pixel, in arrays that have the view's size. */
    float *gradient;
    float *light;    /* the batch's, which becomes the weights */
    float *mirror;   /* optional: it gets a copy of the new unknown */
    float *blocks;   /* (3, blocks y, blocks x): the means of the weights, the gradient by phase, and the power */
    float *boost;    /* (blocks y + 2, blocks x + 2), in radians, with a border of one block */
    double *squares; /* (slices, y): the squared imaginary step times the usual light, unless clamped */
} Update;

static int64_t blocks_of(int64_t pixels) { return (pixels + BLOCK - 1) / BLOCK; }

/* Where a row of a real-split array on the view begins. */
static int64_t in_view(const Update *job, int64_t slice, int64_t y) {
    return 2 * (slice * job->view_height + y) * job->view_width;
}

void add_windows(const float *window, int64_t height, int64_t width, const int64_t *corners, int64_t frames,
                 float *canvas, int64_t canvas_width) {
    for (const int64_t *corner = corners; corner < corners + 2 * frames; corner += 2)
        for (int64_t y = 0; y < height; y++) {
            float *restrict row = canvas + (corner[0] + y) * canvas_width + corner[1];
            for (int64_t x = 0; x < width; x++) row[x] += window[y * width + x];
        }
}

static void add_row(const Update *job, int64_t y, float *restrict sums) {
    const int64_t width = job->width;
    const float size = job->size, pace = job->pace, floor = job->floor, each = 1.f / job->slices;
    float *restrict light = job->light + y * job->view_width;
    const float *restrict usual = job->usual_light + y * width;
    for (int64_t x = 0; x < width; x++) {
        const float own = pace * light[x];
        light[x] = size / ((own > usual[x] ? own : usual[x]) + floor);
        sums[x] += light[x];
    }
    for (int64_t slice = 0; slice < job->slices; slice++) {
        const float *restrict gradient = job->gradient + in_view(job, slice, y);
        const float *restrict value = job->unknown + 2 * (slice * job->height + y) * width;
        if (job->is_potential)
            for (int64_t x = 0; x < width; x++) sums[width + x] += each * gradient[2 * x + 1];
        else
            for (int64_t x = 0; x < width; x++) {
                const float re = value[2 * x], im = value[2 * x + 1];
                sums[width + x] += each * (re * gradient[2 * x + 1] - im * gradient[2 * x]);
                sums[2 * width + x] += each * (re * re + im * im);
            }
    }
}

void weigh(const Update *job) {
    const int64_t height = job->height, width = job->width, rows = blocks_of(height), columns = blocks_of(width);
#pragma omp parallel for schedule(static) num_threads(job->threads)
    for (int64_t row = 0; row < rows; row++) {
        const int64_t tall = height - row * BLOCK < BLOCK ? height - row * BLOCK : BLOCK;
        float sums[3 * width];
        for (int64_t x = 0; x < 3 * width; x++) sums[x] = 0;
        for (int64_t y = row * BLOCK; y < row * BLOCK + tall; y++) add_row(job, y, sums);
        for (int64_t part = 0; part < 3; part++)
            for (int64_t column = 0; column < columns; column++) {
                const int64_t wide = width - column * BLOCK < BLOCK ? width - column * BLOCK : BLOCK;
                float sum = 0;
                for (int64_t x = 0; x < wide; x++) sum += sums[part * width + column * BLOCK + x];
                job->blocks[(part * rows + row) * columns + column] = sum / (tall * wide);
            }
    }
}

/* Row `y` of the boost, interpolated linearly between the blocks' centres. */
static void boost_row(const Update *job, int64_t y, float *restrict phase) {
    const int64_t columns = blocks_of(job->width);
    const int64_t below = (y + BLOCK / 2) / BLOCK;
    const float share = ((y + BLOCK / 2) % BLOCK + 0.5f) / BLOCK;
    const float *upper = job->boost + below * (columns + 2), *lower = upper + columns + 2;
    float line[columns + 2];
    for (int64_t column = 0; column < columns + 2; column++)
        line[column] = upper[column] + share * (lower[column] - upper[column]);
    for (int64_t column = 0; column <= columns; column++)
        for (int x = 0; x < BLOCK; x++)
            phase[column * BLOCK + x] = line[column] + (x + 0.5f) / BLOCK * (line[column + 1] - line[column]);
}

static void step_row(const Update *job, int64_t y) {
    const int64_t width = job->width, plane = 2 * job->height * width;
    const float momentum = job->momentum, turns = !job->is_potential;
    float *restrict weights = job->light + y * job->view_width;
    const float own_re = job->differing[0], own_im = job->differing[1];
    const float all_re = (job->shared[0] - own_re) / job->slices, all_im = (job->shared[1] - own_im) / job->slices;
    float sum[2 * width], step[2 * width], boost[width + 2 * BLOCK];
    const float *phase = boost + BLOCK / 2;
    boost_row(job, y, boost);
    for (int64_t at = 0; at < 2 * width; at++) sum[at] = job->gradient[in_view(job, 0, y) + at];
    for (int64_t slice = 1; slice < job->slices; slice++)
        for (int64_t at = 0; at < 2 * width; at++) sum[at] += job->gradient[in_view(job, slice, y) + at];
    for (int64_t slice = 0; slice < job->slices; slice++) {
        const int64_t first = slice * plane + 2 * y * width;
        float *restrict gradient = job->gradient + in_view(job, slice, y);
        float *restrict value = job->unknown + first, *restrict velocity = job->velocity + first;
        for (int64_t x = 0; x < width; x++) {
            step[2 * x] = weights[x] * (all_re * sum[2 * x] + own_re * gradient[2 * x]) - turns * phase[x] * value[2 * x + 1];
            step[2 * x + 1] = weights[x] * (all_im * sum[2 * x + 1] + own_im * gradient[2 * x + 1]) +
                              phase[x] * (turns * value[2 * x] + 1 - turns);
        }
        for (int64_t at = 0; at < 2 * width; at++) {
            velocity[at] = momentum * velocity[at] + step[at];
            value[at] -= step[at] + momentum * velocity[at];
        }
        memset(gradient, 0, 2 * width * sizeof(float));
        if (job->mirror) memcpy(job->mirror + in_view(job, slice, y), value, 2 * width * sizeof(float));
        if (job->is_potential && job->is_clamped)
            for (int64_t at = 0; at < 2 * width; at++) value[at] = (at & 1) & (value[at] < 0) ? 0 : value[at];
        if (job->is_clamped) continue;
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (int64_t x = 0; x < width; x++) squares += step[2 * x + 1] * step[2 * x + 1] * job->usual_light[y * width + x];
        job->squares[slice * job->height + y] = squares;
    }
    memset(weights, 0, width * sizeof(float));
}

void step(const Update *job) {
#pragma omp parallel for schedule(static) num_threads(job->threads)
    for (int64_t y = 0; y < job->height; y++) step_row(job, y);
}
