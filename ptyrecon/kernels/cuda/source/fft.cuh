// The FFT of a square wave of 64 or 128 pixels a side that one block holds in its registers.
//
// Each thread holds SIDE / 4 pixels. Write the indices as digits, y = 4 y1 + y0 and x = 16 x1 + x0. Cooley and
// Tukey's FFT transforms one digit after another, and a thread can do that alone for a digit of which it
// holds all values. So there are three stages, and between them the threads trade pixels by way of a tile
// in shared memory:
//
//   stage       a thread holds           and turns          at a side of 128, by FFTs of length
//   Columns     all y1                   y1 into ky0        32
//   Combs       all y0 and x1            y0, x1 to ky1, kx0 4 and 8
//   Runs        all x0, of 1 or 2 runs   x0 into kx1        16
//
// The spectrum's indices are then ky = ky0 + (SIDE / 4) ky1 and kx = kx0 + (SIDE / 16) kx1. It is never sorted:
// the layout `Runs` knows which frequencies a thread has, and the inverse FFT takes the same way back.

static_assert(HEIGHT == WIDTH && (HEIGHT == 64 || HEIGHT == 128), "only these windows fit on the chip");

constexpr int SIDE = HEIGHT;
constexpr int HELD = SIDE / 4;
constexpr int RUN = 16;
constexpr int RUNS_PER_ROW = SIDE / RUN;
static_assert(CHIP_THREADS * HELD == PIXELS, "the block holds one wave");

// The tile has an empty slot after each run, so that 16 neighbouring threads meet 16 different banks in all stages.
constexpr int PADDED_RUN = RUN + 1;
constexpr int TILE = PIXELS / RUN * PADDED_RUN;
static_assert(CHIP_BYTES == (TILE + SIDE) * sizeof(Complex), "the tile, and then the roots of unity");

DEVICE Complex* tile() { return reinterpret_cast<Complex*>(shared_memory); }
DEVICE Complex* roots_of_unity() { return tile() + TILE; }

// In each stage, a thread's i-th value lies at first_slot(thread) + slot(i) of the tile.

// The wave itself. A warp has 32 neighbouring pixels of a row.
struct Columns {
    static constexpr int HELD = ::HELD;
    static constexpr bool IS_FULL = true;
    static DEVICE int top(int thread) { return thread / SIDE; }
    static DEVICE int left(int thread) { return thread % SIDE; }
    static DEVICE int down(int i) { return 4 * i; }
    static DEVICE int right(int) { return 0; }
    static DEVICE int first_slot(int thread) { return thread / RUN * PADDED_RUN + thread % RUN; }
    static DEVICE int slot(int i) { return i * 4 * RUNS_PER_ROW * PADDED_RUN; }
};

// Half a warp has four whole rows, and each of its threads one pixel of every run.
struct Combs {
    static DEVICE int first_slot(int thread) { return thread / RUN * HELD * PADDED_RUN + thread % RUN; }
    static DEVICE int slot(int i) { return i * PADDED_RUN; }
};

// The spectrum. Half a warp has the same four rows, so these two stages need not wait for other warps.
// Neighbouring threads have neighbouring kx, so they read and write whole sectors of device memory.
struct Runs {
    static constexpr int HELD = ::HELD;
    static constexpr bool IS_FULL = true;
    static DEVICE int top(int thread) { return thread / RUN + thread % RUN / RUNS_PER_ROW * HELD; }
    static DEVICE int left(int thread) { return thread % RUNS_PER_ROW; }
    static DEVICE int down(int i) { return i / RUN * (RUN / RUNS_PER_ROW) * HELD; }
    static DEVICE int right(int i) { return i % RUN * RUNS_PER_ROW; }
    static DEVICE int first_slot(int thread) { return (thread / RUN * HELD + thread % RUN) * PADDED_RUN; }
    static DEVICE int slot(int i) { return i / RUN * RUN * PADDED_RUN + i % RUN; }
};

// A thread writes only the slots that it has last read itself, so it needs no barrier before writing.
template <class Stage> DEVICE void put(const Complex (&values)[HELD], int thread) {
    Complex* first = tile() + Stage::first_slot(thread);
    UNROLL for (int i = 0; i < HELD; i++) first[Stage::slot(i)] = values[i];
}

template <class Stage> DEVICE void take(Complex (&values)[HELD], int thread) {
    const Complex* first = tile() + Stage::first_slot(thread);
    UNROLL for (int i = 0; i < HELD; i++) values[i] = first[Stage::slot(i)];
}

// The FFTs of all lines among a thread's values that have this length and stride.
template <int SIGN, int LENGTH, int STRIDE = 1> DEVICE void fft_lines(Complex (&values)[HELD]) {
    UNROLL for (int line = 0; line < HELD / LENGTH; line++) {
        const int first = line / STRIDE * STRIDE * LENGTH + line % STRIDE;
        Complex along[LENGTH];
        UNROLL for (int k = 0; k < LENGTH; k++) along[k] = values[first + k * STRIDE];
        fft<SIGN>(along);
        UNROLL for (int k = 0; k < LENGTH; k++) values[first + k * STRIDE] = along[k];
    }
}

// The factors between an axis's two digits: exp(SIGN 2 pi i k0 digit / SIDE), where k0 is i % LENGTH.
template <int SIGN, int LENGTH> DEVICE void twiddle(Complex (&values)[HELD], int digit) {
    UNROLL for (int k0 = 1; k0 < LENGTH; k0++) {
        // Most are made from two others. With all 31 loaded at once, the registers would spill.
        Complex root = roots_of_unity()[(k0 < 8 ? k0 : k0 / 8 * 8) * digit];
        if (k0 > 8 && k0 % 8 != 0) root = root * roots_of_unity()[k0 % 8 * digit];
        UNROLL for (int i = k0; i < HELD; i += LENGTH) values[i] = values[i] * Complex{root.x, SIGN * root.y};
    }
}

DEVICE void prepare_fft() {
    if (threadIdx.x < SIDE) {
        Complex& root = roots_of_unity()[threadIdx.x];
        sincospif(2.f * threadIdx.x / SIDE, &root.y, &root.x);
    }
    __syncthreads();
}

// From Columns to Runs. Neither direction is normalised, so each is the other's adjoint.
DEVICE void to_spectrum(Complex (&values)[HELD], int thread) {
    fft_lines<-1, HELD>(values);
    twiddle<-1, HELD>(values, thread / SIDE);
    put<Columns>(values, thread);
    __syncthreads();
    take<Combs>(values, thread);
    fft_lines<-1, 4, RUNS_PER_ROW>(values);
    fft_lines<-1, RUNS_PER_ROW>(values);
    twiddle<-1, RUNS_PER_ROW>(values, thread % RUN);
    put<Combs>(values, thread);
    __syncwarp();
    take<Runs>(values, thread);
    fft_lines<-1, RUN>(values);
}

// From Runs to Columns.
DEVICE void from_spectrum(Complex (&values)[HELD], int thread) {
    fft_lines<1, RUN>(values);
    put<Runs>(values, thread);
    __syncwarp();
    take<Combs>(values, thread);
    twiddle<1, RUNS_PER_ROW>(values, thread % RUN);
    fft_lines<1, RUNS_PER_ROW>(values);
    fft_lines<1, 4, RUNS_PER_ROW>(values);
    put<Combs>(values, thread);
    __syncthreads();
    take<Columns>(values, thread);
    twiddle<1, HELD>(values, thread / SIDE);
    fft_lines<1, HELD>(values);
}
