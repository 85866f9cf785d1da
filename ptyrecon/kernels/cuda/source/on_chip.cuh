// A block carries one mode of one frame through all slices, and the wave never leaves its registers.
// Device memory sees only the object's windows, and the incident waves that the way back needs.

// At a side of 128 the tile leaves room for one block on a multiprocessor, and so for 128 registers a thread.
#define SWEEP KERNEL __launch_bounds__(CHIP_THREADS, SIDE == 128 ? 1 : 3)

// Hides from the compiler that a value is the same in all slices. It would otherwise work out every address
// that follows from it before the loop, and run out of registers.
DEVICE int afresh(int value) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+r"(value));
#endif
    return value;
}

// Loads and stores need a value's two halves in neighbouring registers. Left to itself, the compiler parts
// them at each branch, and spills when it must pair them again.
DEVICE void keep_paired(Complex& value) {
#ifdef __CUDA_ARCH__
    Index pair;
    memcpy(&pair, &value, sizeof(pair));
    asm volatile("" : "+l"(pair));
    memcpy(&value, &pair, sizeof(pair));
#endif
}

template <class Layout> DEVICE Part<Layout> part_in(const Job& job, Complex (&values)[HELD]) {
    UNROLL for (int i = 0; i < HELD; i++) keep_paired(values[i]);
    const int thread = afresh(threadIdx.x);
    const int wave = afresh(blockIdx.x);
    return {job, values, wave, Layout::top(thread), Layout::left(thread), afresh(job.canvas_width)};
}

SWEEP sweep_forward(const Job job) {
    Complex values[HELD] = {};
    prepare_fft();
    illuminate(part_in<Runs>(job, values));
    for (int slice = 0; slice < job.slices; slice++) {
        if (slice > 0) cross_gap(part_in<Runs>(job, values), slice);
        from_spectrum(values, afresh(threadIdx.x));
        transmit(part_in<Columns>(job, values), slice);
        to_spectrum(values, afresh(threadIdx.x));
    }
    const Part<Runs> far_field = part_in<Runs>(job, values);
    store(far_field, far_field.between_kernels());
}

SWEEP sweep_back(const Job job) {
    Complex values[HELD] = {};
    prepare_fft();
    const Part<Runs> by_far_field = part_in<Runs>(job, values);
    load(by_far_field, by_far_field.between_kernels());
    for (int slice = job.slices - 1; slice >= 0; slice--) {
        from_spectrum(values, afresh(threadIdx.x));
        transmit_back(part_in<Columns>(job, values), slice);
        to_spectrum(values, afresh(threadIdx.x));
        if (slice > 0) cross_gap_back(part_in<Runs>(job, values), slice);
    }
    illuminate_back(part_in<Runs>(job, values));
}
