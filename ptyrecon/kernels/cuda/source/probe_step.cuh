// The step on the probe. `ProbeStep` in engines/probe_step.py is the reference. Nothing here is atomic, so
// all ranks' probes stay the same.

struct ProbeStep {
    int modes;
    float gain;
    float momentum;
    const float* size;  // two scalars
    const float* pace;
    const Complex* gradient;  // (modes, y, x), like the next two
    Complex* spectrum;
    Complex* velocity;

    // Only for a large batch: see `ProbeShape`
    float weak_extra;
    float brightness_extra;
    int parts;
    double* moments;  // (parts, 2): the sums of the pupil's intensity, and of its square, over parts of it
};

DEVICE float pupil_at(const ProbeStep& job, int pixel) {
    float pupil = 0;
    for (int mode = 0; mode < job.modes; mode++) pupil += power(job.spectrum[Index(mode) * PIXELS + pixel]);
    return pupil;
}

// A block for each part.
KERNEL measure_pupil(const ProbeStep job) {
    double sum = 0;
    double squares = 0;
    for (int pixel = thread_in_grid(); pixel < PIXELS; pixel += job.parts * THREADS) {
        const double pupil = pupil_at(job, pixel);
        sum += pupil;
        squares += pupil * pupil;
    }
    sum = sum_over_block(sum);
    squares = sum_over_block(squares);
    if (threadIdx.x == 0) {
        job.moments[2 * blockIdx.x] = sum;
        job.moments[2 * blockIdx.x + 1] = squares;
    }
}

// The pupil's intensity, averaged with itself as the weight.
DEVICE float bright_level(const ProbeStep& job) {
    double sum = 0;
    double squares = 0;
    for (int part = 0; part < job.parts; part++) {
        sum += job.moments[2 * part];
        squares += job.moments[2 * part + 1];
    }
    return squares / sum;
}

// A thread for each pixel, which goes through its modes.
KERNEL step_probe(const ProbeStep job) {
    const int pixel = thread_in_grid();
    if (pixel >= PIXELS) return;
    const Index end = Index(job.modes) * PIXELS;
    const float size = job.gain * *job.size * *job.pace;

    // A mode's step is a multiple of its gradient, plus one of its own spectrum.
    float of_gradient = size;
    float of_spectrum = 0;
    if (job.moments) {
        const float pupil = pupil_at(job, pixel);
        const float divisor = fmaxf(pupil, bright_level(job));
        float by_brightness = 0;
        for (Index at = pixel; at < end; at += PIXELS) by_brightness += dot(job.spectrum[at], job.gradient[at]);
        of_gradient += size * job.weak_extra * (pupil / divisor);
        of_spectrum = size * (job.brightness_extra - job.weak_extra) * (by_brightness / divisor);
    }
    for (Index at = pixel; at < end; at += PIXELS) {
        const Complex step = of_gradient * job.gradient[at] + of_spectrum * job.spectrum[at];
        const Complex velocity = job.momentum * job.velocity[at] + step;
        job.velocity[at] = velocity;
        job.spectrum[at] = job.spectrum[at] - step - job.momentum * velocity;  // Nesterov's
    }
}
