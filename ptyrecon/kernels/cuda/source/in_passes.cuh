// For a window of any other size: all that lies between two of cuFFT's transforms is one pass over the
// waves, in place. sweeps.py launches these in the order of on_chip.cuh.

// A thread has a few pixels of a column, so a warp has neighbouring pixels of a row.
struct Strokes {
    static constexpr int HELD = PIXELS_PER_THREAD;
    static constexpr bool IS_FULL = false;
    static constexpr int BLOCKS_PER_WAVE = ((HEIGHT + HELD - 1) / HELD * WIDTH + THREADS - 1) / THREADS;
    static DEVICE int down(int i) { return i; }
    static DEVICE int right(int) { return 0; }
};

// Threads beyond the last row hold nothing, but still take part in their warp's sums.
template <class Step> DEVICE void pass(const Job& job, bool reads, bool writes, Step step) {
    const int wave = blockIdx.x / Strokes::BLOCKS_PER_WAVE;
    const int thread = blockIdx.x % Strokes::BLOCKS_PER_WAVE * THREADS + threadIdx.x;
    Complex values[Strokes::HELD];
    const int top = thread / WIDTH * Strokes::HELD;
    const Part<Strokes> part{job, values, wave, top, thread % WIDTH, job.canvas_width};
    if (reads) load(part, part.between_kernels());
    step(part);
    if (writes) store(part, part.between_kernels());
}

KERNEL pass_illuminate(const Job job) {
    pass(job, false, true, [&](const Part<Strokes>& part) { illuminate(part); });
}

KERNEL pass_transmit(const Job job) {
    pass(job, true, true, [&](const Part<Strokes>& part) { transmit(part, job.slice); });
}

KERNEL pass_cross_gap(const Job job) {
    pass(job, true, true, [&](const Part<Strokes>& part) { cross_gap(part, job.slice); });
}

KERNEL pass_cross_gap_back(const Job job) {
    pass(job, true, true, [&](const Part<Strokes>& part) { cross_gap_back(part, job.slice); });
}

KERNEL pass_transmit_back(const Job job) {
    pass(job, true, true, [&](const Part<Strokes>& part) { transmit_back(part, job.slice); });
}

KERNEL pass_illuminate_back(const Job job) {
    pass(job, true, false, [&](const Part<Strokes>& part) { illuminate_back(part); });
}
