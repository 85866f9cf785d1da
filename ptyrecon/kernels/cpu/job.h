/* What Python asks for, and a thread's working memory. `_Job` in kernel.py mirrors Job. */
#pragma once

#include "strips.h"

/* What happens at the detector. The first four are the losses of noise.py; see comparisons.py. */
enum { AMPLITUDE, POISSON, GAUSSIAN, DEVIANCE, REFLECT_WAVES, FIT_WAVES };
/* The columns of `figures`. */
enum { LOSS, AMPLITUDE_ERROR, COUNTS, FRAMES, FOURIER_ERROR, EXIT_ERROR, FIGURES };

/* Any of the three may be NULL. The results for a shared unknown are added to. One that each frame has for
 * itself has its value by frame, and its results are written to that frame's row.
 */
typedef struct {
    const float *value;
    float *gradient, *curvature;
} Unknown;

/* An interpolation of each strip's eight lines at once; see physics/detector_grid.py. */
typedef struct {
    int64_t strips, taps; /* there is one strip if all are alike */
    const int64_t *first; /* (colours, strips, pixels): the frequency under the first tap, within the line */
    const Real *weights;  /* (colours, strips, pixels, taps) */
} Taps;

/* Arrays are row-major, and a complex one has a last axis of 2. An optional one may be NULL. A wave is
 * (y, x), and what the detector records is (frame y, frame x).
 */
typedef struct {
    int64_t frames, slices, probe_modes, specimen_modes, basis_probes, height, width, canvas_height, canvas_width;
    int64_t frame_height, frame_width, oversample, spread_height, spread_width;
    int64_t threads, comparison, is_near, colours, moments;
    double kept_share, allowed_error, pupil_floor, gap_rad[2], near_rad[2]; /* the last three as in `Setup` */
    Unknown object;        /* (slices, canvas y, canvas x) complex, the transmission */
    Unknown probe;         /* (probe modes, y, x) complex, its spectrum. Each colour has as many of them */
    Unknown positions;     /* (frames, 2), in pixels from the corners */
    Unknown flux;          /* (frames,), its logarithm */
    Unknown background;    /* (frame y, frame x) */
    Unknown beam_shift;    /* (frames, 2), in pixels of the detector */
    Unknown tilt;          /* (frames, 2), the walk across a gap of the stated width; it has no gradient */
    Unknown thickness;     /* (1,), the logarithm of a factor on the gap */
    Unknown blur;          /* (1,), a Gaussian's second tap over its first */
    Unknown point_spread;  /* (spread y, spread x); it has no gradient */
    Unknown object_modes;  /* (specimen modes, slices, canvas y, canvas x) complex: a mode is object·(1 + this) */
    Unknown probe_weights; /* (frames, basis probes) */
    Unknown probe_basis;   /* (basis probes, y, x) complex spectra, which add to the first mode */
    Unknown travel;        /* (frames, moments, 2), in pixels from the position; it has no gradient */
    Unknown flare;         /* (frames,), counts in every pixel; only with a background */
    Taps along_x, along_y; /* to the detector's grid, if they have taps */
    const float *ratios, *strengths; /* (colours,), as in `Colours` */
    const float *emphasis;           /* (y, x), optional: a factor on the exit waves of several colours */
    const float *turns_y, *turns_x;
    const int64_t *radices_y, *radices_x;
    const float *good, *saturation; /* (frame y, frame x), both optional */
    const float *is_recorded;       /* (frames, frame y, frame x), optional: 0 where a frame has lost a pixel */
    const float *counts;            /* (frames, frame y, frame x) */
    const int64_t *corners, *rows;  /* (frames, 2), (frames,) */
    float *waves;                   /* (rows, probe modes, y, x) complex, for the difference map */
    double *figures;                /* (frames, FIGURES), added to */
    float *modelled;                /* like `counts`, optional */
    void *memory;
} Job;

/* A factor on a spectrum whose phase is -(bend·f² + 2π·shift·f) on each axis, at f cycles a pixel. */
typedef struct {
    double bend_rad[2], shift_px[2];
} Fresnel;

/* Such a factor as a product: a value for each column, and one for each strip's eight rows. */
typedef struct {
    Complex *along_x, *along_y;
} Factor;

/* A plane is one (y, x) array in strips. A frame's waves are called modes. There is one for each object mode,
 * probe mode and moment, of which the last changes fastest.
 */
typedef struct {
    Axis y, x;
    int64_t modes, plane;
    int64_t sheets; /* the patches on a slice: one for each object mode and colour */
    int64_t column, row; /* the lengths of a strip in real space and in Fourier space, filled up */
    Complex *spectrum;   /* of all threads: a plane for each probe mode, and then for each basis probe */
    Complex *by_spectrum;           /* the same, this thread's gradient */
    Complex *change, *varied;       /* a plane each: this frame's sum of basis probes, and its first mode */
    Complex *patches;               /* a plane for each slice and sheet; later their gradients */
    Complex *dispersion;            /* with several colours, the factor that each of those has got */
    Complex *incident;              /* a plane for each slice and mode */
    Complex *fourier, *back;        /* a plane for each mode */
    Complex *kept_spectra;          /* a plane for each gap and mode, if the thickness is refined */
    Complex *near_spectra;          /* a plane for each mode */
    Complex *gap, *to_detector;     /* the factors on the spectrum: a plane for each colour, and one plane */
    Fresnel gap_phase;              /* what `gap` was made for */
    Complex *probe_shifts;          /* the `Factor` of each moment */
    Factor factor;
    Real *by_row, *by_column;       /* the gradient by the phase of a factor's strips and columns, for each colour */
    Complex *line, *other_line, *scratch, *exit_ramp_y;
    Real *real_line;
    float *intensity;               /* (y, x) filled up; later the gradient by it */
    float *beam, *half_spread, *spread, *slope, *half_slope, *spare; /* each (frame y, frame x) */
    float *haloed;                  /* a frame with a border */
    float *by_background, *background_curvature;
    double by_thickness, by_blur;
} Work;

INLINE int64_t frame_pixels(const Job *job) { return job->frame_height * job->frame_width; }

/* Where a strip of a plane begins, in real space and in Fourier space. */
INLINE int64_t columns_at(const Work *work, int64_t plane, int64_t strip) {
    return plane * work->plane + strip * work->column;
}

INLINE int64_t rows_at(const Work *work, int64_t plane, int64_t strip) {
    return plane * work->plane + strip * work->row;
}

INLINE int64_t longer_strip(const Work *work) { return work->column > work->row ? work->column : work->row; }

INLINE int64_t colour_of(const Job *job, int64_t mode) {
    return mode / job->moments % job->probe_modes * job->colours / job->probe_modes;
}
