// The physics of a wave's way through the specimen, and each step's adjoint. physics/propagation.py is
// the reference.
//
// A thread holds a few pixels of one wave in registers. Every step acts on those alone, so the same code
// serves a block that holds the whole wave and a pass between two FFTs. Its `Layout` says which they are:
// the thread's i-th pixel lies down(i) and right(i) of its first. Those are known when compiling, so most
// addresses cost nothing.

// One mode of one frame, as one thread sees it.
template <class Layout> struct Part {
    static constexpr int HELD = Layout::HELD;

    const Job& job;
    Complex (&values)[HELD];
    const int wave;  // frame * modes + mode
    const int top;
    const int left;
    const int canvas_width;

    DEVICE int frame() const { return wave / job.modes; }
    DEVICE int mode() const { return wave % job.modes; }
    DEVICE int y(int i) const { return top + Layout::down(i); }
    DEVICE int x(int i) const { return left + Layout::right(i); }
    DEVICE bool has(int i) const { return Layout::IS_FULL || y(i) < HEIGHT; }

    // The place of its i-th pixel in an image.
    template <class Number> DEVICE Number* in(Number* image, int i, int width = WIDTH) const {
        Number* first = image + (Index(top) * width + left);
        return first + (Layout::down(i) * width + Layout::right(i));
    }

    template <class Number> DEVICE Number* window_on(Number* slices, int slice) const {
        return slices + (Index(slice) * job.canvas_height * job.canvas_width + job.window_starts[frame()]);
    }

    DEVICE Complex* kept_in(Complex* waves, int slice) const {
        return waves + (Index(wave) * job.slices + slice) * PIXELS;
    }

    DEVICE Complex* between_kernels() const { return job.wave + Index(wave) * PIXELS; }

    DEVICE bool is_varied() const { return job.varied && mode() == 0; }

    DEVICE const Complex* probe() const {
        return is_varied() ? job.varied + Index(frame()) * PIXELS : job.probe + Index(mode()) * PIXELS;
    }
};

#define EACH_PIXEL(i, part) UNROLL for (int i = 0; i < part.HELD; i++) if (part.has(i))

template <class Layout> DEVICE void load(const Part<Layout>& part, const Complex* image) {
    EACH_PIXEL(i, part) part.values[i] = *part.in(image, i);
}

template <class Layout> DEVICE void store(const Part<Layout>& part, Complex* image) {
    EACH_PIXEL(i, part) *part.in(image, i) = part.values[i];
}

enum Direction { FORWARD, BACK };

template <Direction DIRECTION, class Layout> DEVICE void apply(const Part<Layout>& part, Factor factor) {
    const Complex* along_y = factor_of(part.job, part.frame(), factor) + part.top;
    const Complex* along_x = factor_of(part.job, part.frame(), factor) + HEIGHT + part.left;
    EACH_PIXEL(i, part) {
        const Complex product = __ldg(along_y + Layout::down(i)) * __ldg(along_x + Layout::right(i));
        part.values[i] = part.values[i] * (DIRECTION == FORWARD ? product : conjugate(product));
    }
}

// Forward: `values` are the wave.

// Leaves the spectrum of the probe, moved by the frame's fraction of a pixel.
template <class Layout> DEVICE void illuminate(const Part<Layout>& part) {
    load(part, part.probe());
    apply<FORWARD>(part, PROBE_SHIFT);
}

// On the spectrum, on its way to this slice.
template <class Layout> DEVICE void cross_gap(const Part<Layout>& part, int slice) {
    apply<FORWARD>(part, GAP);
    if (part.job.spectra) store(part, part.kept_in(part.job.spectra, slice));
}

template <class Layout> DEVICE void transmit(const Part<Layout>& part, int slice) {
    const Job& job = part.job;
    if (job.incident) store(part, part.kept_in(job.incident, slice));
    const Complex* window = part.window_on(job.object, slice);
    EACH_PIXEL(i, part) part.values[i] = part.values[i] * __ldg(part.in(window, i, part.canvas_width));
    if (job.beam_shift && slice == job.slices - 1) apply<FORWARD>(part, BEAM_SHIFT);
}

// Back: `values` are the loss's gradient by the wave.

// Adds to a frame's (y, x) gradient by a shift that has put a ramp of phase on `wave`.
template <class Layout, class Ramp>
DEVICE void add_by_shift(const Part<Layout>& part, const Complex* wave, float* by_row, Ramp rad_per_px) {
    float along_y = 0;
    float along_x = 0;
    EACH_PIXEL(i, part) {
        const float by_own_phase = by_phase(part.values[i], __ldg(part.in(wave, i)));
        along_y += by_own_phase * rad_per_px(part.y(i), HEIGHT);
        along_x += by_own_phase * rad_per_px(part.x(i), WIDTH);
    }
    float* by_shift = by_row + 2 * part.job.rows[part.frame()];
    add_from_warp(by_shift, along_y);
    add_from_warp(by_shift + 1, along_x);
}

template <class Layout> DEVICE void transmit_back(const Part<Layout>& part, int slice) {
    const Job& job = part.job;
    const bool is_shifted = job.beam_shift && slice == job.slices - 1;
    if (is_shifted) apply<BACK>(part, BEAM_SHIFT);

    const Complex* window = part.window_on(job.object, slice);
    const Complex* incident = part.kept_in(job.incident, slice);
    const auto pass_back = [&] {
        EACH_PIXEL(i, part) {
            part.values[i] = part.values[i] * conjugate(__ldg(part.in(window, i, part.canvas_width)));
        }
    };
    // The gradient by the transmission's logarithm is that by the transmission, times its conjugate.
    if (job.is_by_exponent) pass_back();
    if (job.by_object) {
        Complex* by_window = part.window_on(job.by_object, slice);
        EACH_PIXEL(i, part) {
            const Complex term = part.values[i] * conjugate(__ldg(part.in(incident, i)));
            add_atomically(part.in(by_window, i, part.canvas_width), term);
        }
    }
    if (!job.is_by_exponent) pass_back();

    // A ramp acts alike before and behind a thin slice, so the incident wave serves for the exit wave.
    if (is_shifted && job.by_beam_shift) {
        add_by_shift(part, incident, job.by_beam_shift, [&](int index, int side) {
            return job.ramp_scale * beam_shift_rad_per_px<float>(index, side);
        });
    }
}

template <class Layout> DEVICE void cross_gap_back(const Part<Layout>& part, int slice) {
    const Job& job = part.job;
    if (job.by_thickness) {
        const Complex* spectrum = part.kept_in(job.spectra, slice);
        const float* phases_rad = job.gap_phases + Index(part.frame()) * LINE;
        float sum = 0;
        EACH_PIXEL(i, part) {
            const float phase_rad = __ldg(phases_rad + part.y(i)) + __ldg(phases_rad + HEIGHT + part.x(i));
            sum += phase_rad * by_phase(part.values[i], __ldg(part.in(spectrum, i)));
        }
        add_from_warp(job.by_thickness, sum);
    }
    apply<BACK>(part, GAP);
}

template <class Layout> DEVICE void illuminate_back(const Part<Layout>& part) {
    const Job& job = part.job;
    apply<BACK>(part, PROBE_SHIFT);
    if (job.by_positions) {
        add_by_shift(part, part.probe(), job.by_positions, [](int index, int side) {
            return probe_shift_rad_per_px<float>(index, side);
        });
    }
    if (part.is_varied()) {
        store(part, job.by_varied + Index(part.frame()) * PIXELS);
    } else if (job.by_probe) {
        Complex* by_mode = job.by_probe + Index(part.mode()) * PIXELS;
        EACH_PIXEL(i, part) add_atomically(part.in(by_mode, i), part.values[i]);
    }
}
