/* What the detector does to the intensity: its pixels gather it, and spread it over their neighbours.
 * All arrays here are row-major. See physics/sampling.py and physics/point_spread.py.
 */
#pragma once

#include <math.h>

#include "job.h"

#define MAX_REACH_PX 12
/* Of the first tap. Those below it are left out. */
#define LEAST_TAP 1e-7
/* A convolution fills so many vectors at once, to hide the latency of their additions. */
#define SUMS 4
#define SLACK (SUMS * LANES)

INLINE int64_t wrapped(int64_t index, int64_t length) { return (index % length + length) % length; }

/* Whether the frame is laid out just as the intensity is, so that one array serves as both. */
INLINE int is_direct(const Job *job) {
    return job->frame_height == job->height && job->frame_width == filled_up(job->width) &&
           job->frame_width == job->width;
}

/* The first of the model's rows or columns that a detector's pixel covers, counted from the zero frequency. */
INLINE int64_t first_covered(int64_t pixel, int64_t oversample) { return pixel * oversample - oversample / 2; }

/* `line` is a row of the model from the detector's lowest frequency on, and the detector's starts at zero. */
INLINE void gather_row(const Job *job, const float *line, float *pixels, int64_t oversample) {
    const int64_t width = job->frame_width, below = width / 2;
    for (int is_below = 0; is_below < 2; is_below++) {
        const float *from = is_below ? line : line + below * oversample;
        float *to = is_below ? pixels + width - below : pixels;
        for (int64_t x = 0; x < (is_below ? below : width - below); x++) {
            float sum = 0;
            for (int64_t part = 0; part < oversample; part++) sum += from[x * oversample + part];
            to[x] = sum;
        }
    }
}

INLINE void repeat_row(const Job *job, const float *pixels, float *line, int64_t oversample) {
    const int64_t width = job->frame_width, below = width / 2;
    for (int is_below = 0; is_below < 2; is_below++) {
        const float *from = is_below ? pixels + width - below : pixels;
        float *to = is_below ? line : line + below * oversample;
        for (int64_t x = 0; x < (is_below ? below : width - below); x++)
            for (int64_t part = 0; part < oversample; part++) to[x * oversample + part] = from[x];
    }
}

/* Between `intensity` and a frame, one way or as the transpose. */
INLINE void resample(const Job *job, Work *work, float *frame, int64_t oversample, int is_transpose) {
    const int64_t span = job->frame_width * oversample, below = -first_covered(-(job->frame_width / 2), oversample);
    float *line = (float *)work->real_line;
    for (int64_t y = -(job->frame_height / 2); y < (job->frame_height + 1) / 2; y++) {
        float *pixels = frame + (y < 0 ? y + job->frame_height : y) * job->frame_width;
        if (is_transpose) repeat_row(job, pixels, line, oversample);
        else memset(line, 0, span * sizeof(float));
        for (int64_t part = 0; part < oversample; part++) {
            const int64_t row = first_covered(y, oversample) + part;
            float *from_zero = work->intensity + (row < 0 ? row + job->height : row) * work->row;
            float *from_lowest = from_zero + job->width - below;
            if (is_transpose) {
                memcpy(from_lowest, line, below * sizeof(float));
                memcpy(from_zero, line + below, (span - below) * sizeof(float));
                continue;
            }
            for (int64_t x = 0; x < below; x++) line[x] += from_lowest[x];
            for (int64_t x = below; x < span; x++) line[x] += from_zero[x - below];
        }
        if (!is_transpose) gather_row(job, line, pixels, oversample);
    }
}

INLINE void any_resample(const Job *job, Work *work, float *frame, int is_transpose) {
    if (job->oversample == 1) resample(job, work, frame, 1, is_transpose);
    else if (job->oversample == 2) resample(job, work, frame, 2, is_transpose);
    else resample(job, work, frame, job->oversample, is_transpose);
}

/* Returns the frame that `intensity` gives. */
static const float *to_frame(const Job *job, Work *work) {
    if (is_direct(job)) return work->intensity;
    any_resample(job, work, work->beam, 0);
    return work->beam;
}

/* Its transpose. Returns an array like `intensity`. */
static const float *to_window(const Job *job, Work *work, float *frame) {
    if (is_direct(job) && job->height == work->column) return frame;
    memset(work->intensity, 0, work->column * work->row * sizeof(float));
    any_resample(job, work, frame, 1);
    return work->intensity;
}

/* Centred weights, with odd sides. */
typedef struct {
    const float *weights;
    int64_t height, width;
} Stencil;

/* Convolve a frame whose opposite edges meet; or correlate it, which is the transpose. */
static void convolve(const Job *job, Work *work, const float *in, Stencil stencil, int is_transpose, float *out) {
    const int64_t height = job->frame_height, width = job->frame_width, reach = stencil.width / 2;
    const int64_t stride = width + 2 * reach, taps = stencil.height * stencil.width;
    for (int64_t y = 0; y < height + stencil.height - 1; y++) {
        const float *from = in + wrapped(y - stencil.height / 2, height) * width;
        float *to = work->haloed + y * stride + reach;
        memcpy(to, from, width * sizeof(float));
        for (int64_t x = 0; x < reach; x++) to[width + x] = to[x], to[-1 - x] = to[width - 1 - x];
    }
    /* A row's last vectors run over into the next row, which is written afterwards. */
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x += SUMS * LANES) {
            Real sums[SUMS] = {0};
            for (int64_t row = 0, tap = 0; row < stencil.height; row++)
                for (int64_t column = 0; column < stencil.width; column++, tap++) {
                    const float weight = stencil.weights[is_transpose ? tap : taps - 1 - tap];
                    const float *from = work->haloed + (y + row) * stride + x + column;
                    for (int sum = 0; sum < SUMS; sum++) sums[sum] += weight * load(from + sum * LANES);
                }
            for (int sum = 0; sum < SUMS; sum++) store(out + y * width + x + sum * LANES, sums[sum]);
        }
}

/* A Gaussian along one axis, and its derivative by the ratio of its first two taps. */
typedef struct {
    float taps[2 * MAX_REACH_PX + 1], slopes[2 * MAX_REACH_PX + 1];
    int64_t size;
} Gaussian;

static Gaussian gaussian_of(double ratio) {
    double taps[MAX_REACH_PX + 1] = {1}, slopes[MAX_REACH_PX + 1] = {0}, sum = 1, slope_of_sum = 0;
    int reach = 0;
    for (double lower_power = 1; reach < MAX_REACH_PX && lower_power > LEAST_TAP;) {
        reach++;
        taps[reach] = lower_power * ratio, slopes[reach] = lower_power * reach * reach;
        sum += 2 * taps[reach], slope_of_sum += 2 * slopes[reach];
        lower_power = pow(ratio, reach * (reach + 2));
    }
    Gaussian gaussian = {.size = 2 * reach + 1};
    for (int index = 0; index <= 2 * reach; index++) {
        const int from_middle = index < reach ? reach - index : index - reach;
        gaussian.taps[index] = taps[from_middle] / sum;
        gaussian.slopes[index] = (slopes[from_middle] - gaussian.taps[index] * slope_of_sum) / sum;
    }
    return gaussian;
}

/* Returns the frame as the point spread leaves it. */
static const float *spread(const Job *job, Work *work, const float *beam) {
    if (job->point_spread.value) {
        convolve(job, work, beam, (Stencil){job->point_spread.value, job->spread_height, job->spread_width}, 0,
                 work->spread);
    } else if (job->blur.value) {
        const Gaussian gaussian = gaussian_of(*job->blur.value);
        convolve(job, work, beam, (Stencil){gaussian.taps, gaussian.size, 1}, 0, work->half_spread);
        convolve(job, work, work->half_spread, (Stencil){gaussian.taps, 1, gaussian.size}, 0, work->spread);
    }
    return job->point_spread.value || job->blur.value ? work->spread : beam;
}

static double frames_dot(const Job *job, const float *first, const float *second) {
    const int64_t pixels = frame_pixels(job);
    Real sum = {0};
    for (int64_t at = 0; at < pixels; at += LANES)
        sum += load_some(first + at, pixels - at) * load_some(second + at, pixels - at);
    return total(sum);
}

/* Turns `slope` into the gradient by `beam`. The one by the blur is added with the factor `flux`. */
static void spread_back(const Job *job, Work *work, const float *beam, float flux) {
    if (job->point_spread.value) {
        const Stencil stencil = {job->point_spread.value, job->spread_height, job->spread_width};
        convolve(job, work, work->slope, stencil, 1, work->slope);
    } else if (job->blur.value) {
        const Gaussian gaussian = gaussian_of(*job->blur.value);
        convolve(job, work, work->slope, (Stencil){gaussian.taps, 1, gaussian.size}, 1, work->half_slope);
        if (job->blur.gradient) {
            convolve(job, work, work->slope, (Stencil){gaussian.slopes, 1, gaussian.size}, 1, work->spare);
            work->by_blur += flux * frames_dot(job, work->spare, work->half_spread);
            convolve(job, work, beam, (Stencil){gaussian.slopes, gaussian.size, 1}, 0, work->spare);
            work->by_blur += flux * frames_dot(job, work->spare, work->half_slope);
        }
        convolve(job, work, work->half_slope, (Stencil){gaussian.taps, gaussian.size, 1}, 1, work->slope);
    }
}
