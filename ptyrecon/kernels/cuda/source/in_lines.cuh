// A wave of 256 x 256 does not fit on the chip, but 16 of its rows or columns do. The specimen acts between
// two FFTs along x, and a gap between two along y, so each slice takes two passes over the waves and not six.
// Between kernels, a wave is a spectrum along x alone. sweeps.py launches these in the order of on_chip.cuh.

constexpr int DIGITS = 16;  // the threads of a line, the pixels of a thread, and the lines of a block
constexpr int SIDE = DIGITS * DIGITS;
static_assert(HEIGHT == SIDE && WIDTH == SIDE && THREADS == SIDE, "an index has two digits");

// With these odd strides, 16 neighbouring threads meet 16 different banks.
constexpr int DIGIT_STRIDE = DIGITS + 1;
constexpr int LINE_STRIDE = DIGITS * DIGIT_STRIDE + 1;
static_assert(LINES_BYTES == (DIGITS * LINE_STRIDE + SIDE) * sizeof(Complex), "the tile, and the roots of unity");

DEVICE Complex* tile() { return reinterpret_cast<Complex*>(shared_memory); }
DEVICE Complex* roots_of_unity() { return tile() + DIGITS * LINE_STRIDE; }

// A thread has every 16th pixel of a line, from its `digit` on. Half a warp has neighbouring pixels of a row.
template <bool IS_ROW> struct Lines {
    static constexpr int HELD = DIGITS;
    static constexpr bool IS_FULL = true;
    static DEVICE int line() { return IS_ROW ? threadIdx.x / DIGITS : threadIdx.x % DIGITS; }
    static DEVICE int digit() { return IS_ROW ? threadIdx.x % DIGITS : threadIdx.x / DIGITS; }
    static DEVICE int top() { return IS_ROW ? blockIdx.x % DIGITS * DIGITS + line() : digit(); }
    static DEVICE int left() { return IS_ROW ? digit() : blockIdx.x % DIGITS * DIGITS + line(); }
    static DEVICE int down(int i) { return IS_ROW ? 0 : DIGITS * i; }
    static DEVICE int right(int i) { return IS_ROW ? DIGITS * i : 0; }
};
using Rows = Lines<true>;
using Columns = Lines<false>;

constexpr int TO_SPECTRUM = -1;
constexpr int FROM_SPECTRUM = 1;

// Cooley and Tukey's FFT along the lines, not normalised. It leaves the same layout.
template <int SIGN, class Layout> DEVICE void transform(const Part<Layout>& part) {
    // The two directions cross the tile in opposite ways. So a thread writes only the slots that it has last
    // read itself, and needs no barrier before writing.
    constexpr int OWN_STRIDE = SIGN > 0 ? 1 : DIGIT_STRIDE;
    constexpr int OTHER_STRIDE = SIGN > 0 ? DIGIT_STRIDE : 1;
    const int digit = Layout::digit();
    Complex* line = tile() + Layout::line() * LINE_STRIDE;
    fft<SIGN>(part.values);
    UNROLL for (int i = 0; i < DIGITS; i++) {
        const Complex root = roots_of_unity()[i * digit];
        line[digit * OWN_STRIDE + i * OTHER_STRIDE] = part.values[i] * Complex{root.x, SIGN * root.y};
    }
    __syncthreads();
    UNROLL for (int i = 0; i < DIGITS; i++) part.values[i] = line[i * OWN_STRIDE + digit * OTHER_STRIDE];
    fft<SIGN>(part.values);
}

template <class Layout, class Step> DEVICE void pass(const Job& job, bool reads, bool writes, Step step) {
    Complex values[DIGITS];
    const int wave = blockIdx.x / DIGITS;
    const Part<Layout> part{job, values, wave, Layout::top(), Layout::left(), job.canvas_width};
    if (reads) load(part, part.between_kernels());
    Complex& root = roots_of_unity()[threadIdx.x];
    sincospif(2.f * threadIdx.x / SIDE, &root.y, &root.x);
    __syncthreads();
    step(part);
    if (writes) store(part, part.between_kernels());
}

KERNEL lines_illuminate(const Job job) {
    pass<Columns>(job, false, true, [&](const Part<Columns>& part) {
        illuminate(part);
        transform<FROM_SPECTRUM>(part);
    });
}

KERNEL lines_transmit(const Job job) {
    pass<Rows>(job, true, true, [&](const Part<Rows>& part) {
        transform<FROM_SPECTRUM>(part);
        transmit(part, job.slice);
        transform<TO_SPECTRUM>(part);
    });
}

KERNEL lines_cross_gap(const Job job) {
    pass<Columns>(job, true, true, [&](const Part<Columns>& part) {
        transform<TO_SPECTRUM>(part);
        cross_gap(part, job.slice);
        transform<FROM_SPECTRUM>(part);
    });
}

KERNEL lines_reach_far_field(const Job job) {
    pass<Columns>(job, true, true, [&](const Part<Columns>& part) { transform<TO_SPECTRUM>(part); });
}

KERNEL lines_reach_far_field_back(const Job job) {
    pass<Columns>(job, true, true, [&](const Part<Columns>& part) { transform<FROM_SPECTRUM>(part); });
}

KERNEL lines_cross_gap_back(const Job job) {
    pass<Columns>(job, true, true, [&](const Part<Columns>& part) {
        transform<TO_SPECTRUM>(part);
        cross_gap_back(part, job.slice);
        transform<FROM_SPECTRUM>(part);
    });
}

KERNEL lines_transmit_back(const Job job) {
    pass<Rows>(job, true, true, [&](const Part<Rows>& part) {
        transform<FROM_SPECTRUM>(part);
        transmit_back(part, job.slice);
        transform<TO_SPECTRUM>(part);
    });
}

KERNEL lines_illuminate_back(const Job job) {
    pass<Columns>(job, true, false, [&](const Part<Columns>& part) {
        transform<TO_SPECTRUM>(part);
        illuminate_back(part);
    });
}
