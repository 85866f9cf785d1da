// What a frame's modes and slices have in common, worked out once.
//
// The probe's shift, the propagation across a gap and the beam's shift each multiply a wave by a phase
// factor that is one along y times one along x. So HEIGHT + WIDTH numbers stand for the whole image.

enum Factor { PROBE_SHIFT, GAP, BEAM_SHIFT, FACTORS };

constexpr int LINE = HEIGHT + WIDTH;

DEVICE Complex* factor_of(const Job& job, int frame, Factor factor) {
    return job.factors + (Index(frame) * FACTORS + factor) * LINE;
}

DEVICE int signed_frequency(int index, int side) { return index < (side + 1) / 2 ? index : index - side; }

// The phase by which a shift of one pixel turns entry `index` of a spectrum.
template <class Number> DEVICE Number probe_shift_rad_per_px(int index, int side) {
    return Number(-TWO_PI / side) * signed_frequency(index, side);
}

// The same for the exit wave, whose pattern moves by a pixel of the model.
template <class Number> DEVICE Number beam_shift_rad_per_px(int index, int side) {
    return Number(TWO_PI / side) * (index - side / 2);
}

// Every thread of the grid calls it.
DEVICE void clear(void* array, Index words) {
    if (!array) return;
    for (Index word = thread_in_grid(); word < words; word += Index(gridDim.x) * blockDim.x) {
        static_cast<float*>(array)[word] = 0;
    }
}

DEVICE void clear_row(float* by_row, Index row, int size) {
    if (!by_row) return;
    for (int entry = threadIdx.x; entry < size; entry += THREADS) by_row[row * size + entry] = 0;
}

DEVICE void clear_gradients(const Job& job, int frame) {
    if (job.begins_sums) {
        clear(job.figures, 2 * FIGURES);
        clear(job.by_probe, Index(2) * job.modes * PIXELS);
        clear(job.by_probe_basis, Index(2) * job.basis_probes * PIXELS);
        clear(job.by_background, PIXELS);
        clear(job.by_background_curvature, PIXELS);
        clear(job.by_thickness, 1);
    }
    const Index row = job.rows[frame];
    clear_row(job.by_positions, row, 2);
    clear_row(job.by_beam_shift, row, 2);
    clear_row(job.by_flux, row, 1);
    clear_row(job.by_flux_curvature, row, 1);
    clear_row(job.by_flare, row, 1);
    clear_row(job.by_flare_curvature, row, 1);
    clear_row(job.by_probe_weights, row, job.basis_probes);
}

// A block for each frame.
KERNEL prepare_frames(const Job job) {
    const int frame = blockIdx.x;
    clear_gradients(job, frame);

    // A window off the canvas must touch no memory there. Its wave becomes NaN, which no caller can miss.
    const Index top = job.corners[2 * frame];
    const Index left = job.corners[2 * frame + 1];
    const bool is_inside =
        top >= 0 && left >= 0 && top <= job.canvas_height - HEIGHT && left <= job.canvas_width - WIDTH;
    if (threadIdx.x == 0) job.window_starts[frame] = is_inside ? top * job.canvas_width + left : 0;

    const double gap_factor = job.thickness ? exp(double(*job.thickness)) : 1;
    for (int entry = threadIdx.x; entry < LINE; entry += THREADS) {
        const bool is_y = entry < HEIGHT;
        const int side = is_y ? HEIGHT : WIDTH;
        const int index = is_y ? entry : entry - HEIGHT;
        const int of_axis = 2 * frame + (is_y ? 0 : 1);
        const float scale = is_inside ? 1.f / side : nanf("");  // it makes up for FFTs that are not normalised

        const double rad_per_px = probe_shift_rad_per_px<double>(index, side);
        factor_of(job, frame, PROBE_SHIFT)[entry] = scale * phasor(rad_per_px * job.positions[of_axis]);

        const double cycles_per_px = double(signed_frequency(index, side)) / side;
        const double fresnel_rad = -(is_y ? job.gap_y_rad : job.gap_x_rad) * cycles_per_px * cycles_per_px;
        const double walk_rad = job.tilt ? rad_per_px * job.tilt[of_axis] : 0;
        const double gap_rad = gap_factor * (fresnel_rad + walk_rad);
        factor_of(job, frame, GAP)[entry] = scale * phasor(gap_rad);
        job.gap_phases[Index(frame) * LINE + entry] = gap_rad;

        if (job.beam_shift) {
            const double shift_px = job.ramp_scale * job.beam_shift[of_axis];
            const double ramp_rad = beam_shift_rad_per_px<double>(index, side) * shift_px;
            factor_of(job, frame, BEAM_SHIFT)[entry] = phasor(ramp_rad);
        }
    }
}
