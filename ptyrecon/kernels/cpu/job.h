/* What Python asks for, and a thread's working memory. `_Job` in kernel.py mirrors Job. */
#pragma once

#include "strips.h"

/* What happens at the detector. The first four are the losses of noise.py; see comparisons.py. */
enum { AMPLITUDE, POISSON, GAUSSIAN, DEVIANCE, REFLECT_WAVES, FIT_WAVES };
/* The columns of `figures`. */
enum { LOSS, AMPLITUDE_ERROR, COUNTS, FOURIER_ERROR, EXIT_ERROR, FIGURES };

/* Any of the three may be NULL. The results for a shared unknown are added to. One that each frame has for
 * itself has its value by frame, and its results are written to that frame's row.
 */
typedef struct {
    const float *value;
    float *gradient, *curvature;
} Unknown;

/* Arrays are row-major, and a complex one has a last axis of 2. An optional one may be NULL. */
typedef struct {
    int64_t frames, slices, modes, height, width, canvas_height, canvas_width, threads, comparison, is_fresh;
    double allowed_error;
    Unknown object;     /* (slices, canvas y, canvas x) complex, the transmission */
    Unknown probe;      /* (modes, y, x) complex, its spectrum */
    Unknown positions;  /* (frames, 2), in pixels from the corners */
    Unknown flux;       /* (frames,), its logarithm */
    Unknown background; /* (y, x) */
    Unknown beam_shift; /* (frames, 2), in pixels of the detector */
    const float *turns_y, *turns_x;
    const float *transfer;         /* (y, x) complex, between slices, over the number of pixels */
    const float *good;             /* (y, x), optional */
    const float *is_recorded;      /* (frames, y, x), optional: 0 where a frame alone has lost a pixel */
    const float *counts;           /* (frames, y, x) */
    const int64_t *corners, *rows; /* (frames, 2), (frames,) */
    float *waves;                  /* (rows, modes, y, x) complex, for the difference map */
    double *figures;               /* (frames, FIGURES), added to */
    float *modelled;               /* (frames, y, x), optional, added to */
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
    Complex *line, *other_line, *scratch, *ramp_x, *ramp_y;
    Real *by_background; /* two planes */
    Real *excess;        /* a plane, for the difference map */
    Real *model, *counts, *slope, *is_recorded; /* of one strip */
} Work;
