// The gradient engine's update of a rank's territory. `ObjectStep` in engines/object_step.py is the reference.
// The territory is the pixels that the rank owns. Its view also has those under its frames' windows.
//
// Nothing here is atomic. Ranks that each hold the whole object must round alike, or their copies would
// drift apart.

// `weigh_cells` takes means over cells of CELL_PX pixels a side, torch filters those (see `CoarsePhase`), and
// `step_object` interpolates the result.
struct ObjectStep {
    int slices;
    int height;  // of the territory
    int width;
    int view_top;  // where it lies in the view
    int view_left;
    int view_height;
    int view_width;
    int cells_top;  // where its cells lie in the filter's arrays
    int cells_left;
    int cells_height;  // up to which there are cells
    int cells_width;
    int padded_height;
    int padded_width;
    int is_potential;
    float gain;
    float momentum;
    float sink_share;
    float shared_real;  // the factors on the slices' mean gradient
    float shared_imaginary;
    float differing_real;  // and on each one's difference from it
    float differing_imaginary;
    const float* size;  // three scalars
    const float* pace;
    const float* floor;

    // On the territory
    const float* usual_light;  // (y, x)
    Complex* unknown;          // (slices, y, x)
    Complex* velocity;

    // On the view. The step leaves the first two at zero.
    float* light;           // (y, x)
    Complex* gradient;      // (slices, y, x)
    Complex* transmission;  // null where that is the unknown itself

    // The filter's arrays, each (padded y, padded x)
    float* roots;           // of the weights
    float* weighted;        // the gradient by the phase, times those
    const float* filtered;  // the same, not normalised

    // Only while a potential warms up
    float* lit_squares;          // (slices, warps): the squared step of the phase, times the usual light
    const float* total_squares;  // (slices,): their sums over all territories
    const float* total_light;    // a scalar
};

struct ObjectPixel {
    const ObjectStep& job;
    const int y;
    const int x;

    DEVICE Index on_territory(int slice = 0) const { return (Index(slice) * job.height + y) * job.width + x; }

    DEVICE Index on_view(int slice = 0) const {
        return (Index(slice) * job.view_height + job.view_top + y) * job.view_width + job.view_left + x;
    }

    // See `ObjectStep.take`.
    DEVICE float weight() const {
        const float light = fmaxf(*job.pace * job.light[on_view()], job.usual_light[on_territory()]);
        return job.gain * *job.size * *job.pace / (light + *job.floor);
    }

    DEVICE void assign(int slice, Complex value) const {
        job.unknown[on_territory(slice)] = value;
        if (job.is_potential) {
            Complex turn;
            sincospif(float(2 / TWO_PI) * value.y, &turn.y, &turn.x);
            value = expf(value.x) * turn;
        }
        if (job.transmission) job.transmission[on_view(slice)] = value;
    }
};

// A potential's phase is never negative.
DEVICE Complex bounded(Complex value) { return {value.x, value.y < 0 ? 0 : value.y}; }

// A thread for each column of each cell.
KERNEL weigh_cells(const ObjectStep job) {
    const int columns = (job.width + CELL_PX - 1) / CELL_PX * CELL_PX;
    const int top = thread_in_grid() / columns * CELL_PX;
    const int x = thread_in_grid() % columns;
    float pixels = 0;
    float weights = 0;
    float by_phases = 0;
    float powers = 0;
    for (int y = top; y < top + CELL_PX && y < job.height && x < job.width; y++) {
        const ObjectPixel pixel{job, y, x};
        pixels += 1;
        weights += pixel.weight();
        for (int slice = 0; slice < job.slices; slice++) {
            const Complex gradient = job.gradient[pixel.on_view(slice)];
            const Complex value = job.is_potential ? Complex{1, 0} : job.unknown[pixel.on_territory(slice)];
            by_phases += by_phase(gradient, value);
            powers += power(value);
        }
    }
    pixels = sum_over_lanes<CELL_PX>(pixels);
    weights = sum_over_lanes<CELL_PX>(weights);
    by_phases = sum_over_lanes<CELL_PX>(by_phases);
    powers = sum_over_lanes<CELL_PX>(powers);
    if (top >= job.height || x % CELL_PX != 0) return;

    const Index row = job.cells_top + top / CELL_PX;
    const Index cell = row * job.padded_width + job.cells_left + x / CELL_PX;
    const float root = sqrtf(job.shared_imaginary * weights / pixels);
    job.roots[cell] = root;
    job.weighted[cell] = root * by_phases / fmaxf(powers, pixels * job.slices);
}

// The further step of the coarse phase, interpolated between the centres of the four nearest cells.
DEVICE float boost_rad(const ObjectStep& job, int y, int x) {
    const auto at_cell = [&](int row, int column) {
        row = clamped(job.cells_top + row, 0, job.cells_height - 1);
        column = clamped(job.cells_left + column, 0, job.cells_width - 1);
        const Index cell = Index(row) * job.padded_width + column;
        return job.filtered[cell] * job.roots[cell];
    };
    const int below = (y + CELL_PX / 2) / CELL_PX;
    const int right = (x + CELL_PX / 2) / CELL_PX;
    const float of_below = ((y + CELL_PX / 2) % CELL_PX + 0.5f) / CELL_PX;
    const float of_right = ((x + CELL_PX / 2) % CELL_PX + 0.5f) / CELL_PX;
    const auto along_row = [&](int row) {
        return (1 - of_right) * at_cell(row, right - 1) + of_right * at_cell(row, right);
    };
    const float boost = (1 - of_below) * along_row(below - 1) + of_below * along_row(below);
    return boost / (float(job.padded_height) * job.padded_width);
}

// A thread for each pixel, which goes through its slices.
KERNEL step_object(const ObjectStep job) {
    const ObjectPixel pixel{job, int(thread_in_grid() / job.width), int(thread_in_grid() % job.width)};
    const bool is_inside = pixel.y < job.height;  // the others still take part in their warp's sums
    Complex mean = {0, 0};
    float weight = 0;
    float boost = 0;
    if (is_inside) {
        for (int slice = 0; slice < job.slices; slice++) mean = mean + job.gradient[pixel.on_view(slice)];
        mean = 1.f / job.slices * mean;
        weight = pixel.weight();
        boost = boost_rad(job, pixel.y, pixel.x);
        job.light[pixel.on_view()] = 0;
    }

    for (int slice = 0; slice < job.slices; slice++) {
        float lit_square = 0;
        if (is_inside) {
            const Complex difference = job.gradient[pixel.on_view(slice)] - mean;
            const Complex old_velocity = job.velocity[pixel.on_territory(slice)];
            Complex value = job.unknown[pixel.on_territory(slice)];
            const Complex descent = {job.shared_real * mean.x + job.differing_real * difference.x,
                                     job.shared_imaginary * mean.y + job.differing_imaginary * difference.y};
            const Complex turning = job.is_potential ? Complex{0, 1} : times_i(value);
            const Complex step = weight * descent + boost * turning;
            const Complex velocity = job.momentum * old_velocity + step;
            value = value - step - job.momentum * velocity;  // Nesterov's

            job.gradient[pixel.on_view(slice)] = {0, 0};
            job.velocity[pixel.on_territory(slice)] = velocity;
            if (job.lit_squares) {
                job.unknown[pixel.on_territory(slice)] = value;  // `sink_phases` does the rest
                lit_square = step.y * step.y * job.usual_light[pixel.on_territory()];
            } else {
                pixel.assign(slice, job.is_potential ? bounded(value) : value);
            }
        }
        if (job.lit_squares) {
            const Index warps = Index(gridDim.x) * (THREADS / WARP);
            const float sum = sum_over_lanes(lit_square);
            if (threadIdx.x % WARP == 0) job.lit_squares[slice * warps + thread_in_grid() / WARP] = sum;
        }
    }
}

// A thread for each pixel. Each slice's phase sinks by a share of its RMS step.
KERNEL sink_phases(const ObjectStep job) {
    const ObjectPixel pixel{job, int(thread_in_grid() / job.width), int(thread_in_grid() % job.width)};
    if (pixel.y >= job.height) return;
    for (int slice = 0; slice < job.slices; slice++) {
        Complex value = job.unknown[pixel.on_territory(slice)];
        value.y -= job.sink_share * sqrtf(job.total_squares[slice] / *job.total_light);
        pixel.assign(slice, bounded(value));
    }
}
