/* What Python asks for, and a thread's working memory. `_Job` in kernel.py mirrors Job. */
#pragma once

#include "strips.h"

/* What happens at the detector. The first three are the losses of noise.py, the last two projection.py. */
enum { AMPLITUDE, POISSON, GAUSSIAN, DEVIANCE, REFLECT_WAVES, FIT_WAVES };
/* The columns of `figures`. */
enum { LOSS, AMPLITUDE_ERROR, COUNTS, FOURIER_ERROR, EXIT_ERROR, FIGURES };

/* Arrays are row-major, and a complex one has a last axis of 2. An optional one may be NULL. */
typedef struct {
    int64_t frames, slices, modes, height, width, canvas_height, canvas_width, threads, comparison, is_fresh;
    double allowed_error;
    const float *turns_y, *turns_x;
    const float *transmission; /* (slices, canvas y, canvas x) complex */
    const float *spectrum;     /* (modes, y, x) complex */
    const float *transfer;     /* (y, x) complex, between slices, over the number of pixels */
    const float *good, *background; /* (y, x), optional */
    const float *counts;            /* (frames, y, x) */
    const int64_t *corners, *rows;  /* (frames, 2), (frames,) */
    const float *shifts_px, *flux;  /* (frames, 2); (frames,), optional */
    float *waves;                   /* (rows, modes, y, x) complex, for the difference map */
    double *figures;                /* (frames, FIGURES), added to */
    /* Optional results. The first four are added to, and of the last two the batch's rows are written. */
    float *modelled, *by_transmission, *by_spectrum, *by_background, *by_shift, *by_log_flux;
    void *memory;
} Job;

/* A plane is one (y, x) array in strips. */
typedef struct {
    Axis y, x;
    int64_t plane;
    Complex *spectrum, *transfer; /* of all threads: a plane for each mode; one plane */
    Real *good, *background;      /* of all threads */
    Complex *patches;             /* a plane for each slice; later their gradients */
    Complex *incident;            /* a plane for each slice and mode */
    Complex *fourier, *back, *by_spectrum; /* a plane for each mode */
    Complex *line, *other_line, *scratch, *ramp_x;
    Real *by_background; /* two planes */
    Real *excess;        /* a plane, for the difference map */
    Real *model, *counts, *slope;
} Work;
