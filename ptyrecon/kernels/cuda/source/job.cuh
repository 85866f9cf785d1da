// A few frames on their way to the detector and back. The unknowns have the names that the model gives them.

enum Loss { AMPLITUDE, POISSON, GAUSSIAN, DEVIANCE };
enum CountType { UINT8, UINT16, INT32, UINT32, FLOAT32 };
enum Figure { LOSS, AMPLITUDE_ERROR, COUNTS, FRAMES };

struct Job {
    int frames;
    int modes;
    int slices;
    int basis_probes;
    int canvas_height;
    int canvas_width;
    int loss;            // a Loss
    int count_type;      // a CountType
    int begins_sums;     // whether to clear the figures and the shared gradients, all but the object's
    int is_by_exponent;  // whether `by_object` is by the logarithm of the transmission
    int slice;           // the present one, for a sweep in passes
    double gap_y_rad;    // a gap turns a spectrum's phase by minus this times (cycles a pixel)^2
    double gap_x_rad;
    float pupil_floor;
    float ramp_scale;  // the pixels of the model's far field in one of the detector

    // What was measured
    const Index* corners;      // (frames, 2): the canvas's pixel under each window's first
    const Index* rows;         // (frames,): each frame's row among the gradients of single frames
    const void* counts;        // (frames, y, x)
    const float* good;         // (y, x): 1 or 0
    const float* is_recorded;  // (frames, y, x): 1 or 0
    const float* saturation;   // (y, x)

    // The unknowns that all frames share, and their gradients in the same shapes
    const Complex* object;       // (slices, canvas y, canvas x): the transmission
    const Complex* probe;        // (modes, y, x): the spectrum
    const Complex* probe_basis;  // (basis probes, y, x)
    const float* background;     // (y, x)
    const float* thickness;      // (1,): the logarithm of a factor on the gap
    Complex* by_object;
    Complex* by_probe;
    Complex* by_probe_basis;
    float* by_background;
    float* by_background_curvature;
    float* by_thickness;

    // Each frame's own unknowns. Their gradients have a row for each of the rank's frames.
    const float* positions;      // (frames, 2): the probe's shift in pixels, beyond the corner
    const float* tilt;           // (frames, 2): the wave's walk across a gap, in pixels
    const float* beam_shift;     // (frames, 2): the pattern's shift on the detector, in pixels
    const float* flux;           // (frames,): the logarithm of a factor on the intensity
    const float* flare;          // (frames,): counts in every pixel
    const float* probe_weights;  // (frames, basis probes)
    float* by_positions;
    float* by_beam_shift;
    float* by_flux;
    float* by_flux_curvature;
    float* by_flare;
    float* by_flare_curvature;
    float* by_probe_weights;

    // From one kernel to the next
    Index* window_starts;  // (frames,): each window's first pixel in a slice
    Complex* factors;      // (frames, 3, y + x): see frames.cuh
    float* gap_phases;     // (frames, y + x): in radians
    Complex* varied;       // (frames, y, x): each frame's own main mode
    Complex* by_varied;
    Complex* wave;         // (frames, modes, y, x): the far field, and then the gradient by it
    Complex* incident;     // (frames, modes, slices, y, x): the wave that falls on each slice
    Complex* spectra;      // the same waves' spectra, for the gradient by the thickness

    // Results
    double* figures;  // by Figure
    float* expected;  // (frames, y, x): if given, the modelled counts go here and nothing is compared
    int turns_back;   // whether `compare` is to leave the gradient in `wave`
};
