// Complex numbers, and sums over threads.

#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

typedef float2 Complex;
typedef long long Index;

constexpr int PIXELS = HEIGHT * WIDTH;
constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffff;
constexpr double TWO_PI = 6.283185307179586;

extern __shared__ double shared_memory[];

DEVICE Complex operator+(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }
DEVICE Complex operator-(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }
DEVICE Complex operator*(float a, Complex b) { return {a * b.x, a * b.y}; }
DEVICE Complex operator*(Complex a, Complex b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
DEVICE Complex conjugate(Complex a) { return {a.x, -a.y}; }
DEVICE Complex times_i(Complex a) { return {-a.y, a.x}; }
DEVICE float dot(Complex a, Complex b) { return a.x * b.x + a.y * b.y; }
DEVICE float power(Complex a) { return dot(a, a); }

// The loss's derivative by the phase of `value`, given its gradient by that value.
DEVICE float by_phase(Complex gradient, Complex value) { return dot(gradient, times_i(value)); }

// exp(i phase). Whole turns are dropped in double precision, as a propagator may hold hundreds.
DEVICE Complex phasor(double phase_rad) {
    const double turns = phase_rad / TWO_PI;
    Complex result;
    sincospif(float(2 * (turns - rint(turns))), &result.y, &result.x);
    return result;
}

// Unlike fminf and fmaxf it keeps a NaN, which must reach the guard.
template <class Number> DEVICE Number clamped(Number value, Number least, Number most) {
    return value < least ? least : value > most ? most : value;
}

DEVICE Index thread_in_grid() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

DEVICE void add_atomically(Complex* total, Complex term) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
    atomicAdd(total, term);
#else
    atomicAdd(&total->x, term.x);
    atomicAdd(&total->y, term.y);
#endif
}

// The sum over each group of LANES neighbouring threads, in a fixed order. The whole warp must call it.
template <int LANES = WARP, class Number> DEVICE Number sum_over_lanes(Number term) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        term += __shfl_xor_sync(WHOLE_WARP, term, distance);
    }
    return term;
}

DEVICE void add_from_warp(float* total, float term) {
    const float sum = sum_over_lanes(term);
    if (threadIdx.x % WARP == 0) atomicAdd(total, sum);
}

// The sum in a fixed order, for thread 0. The whole block must call it.
template <class Number> DEVICE Number sum_over_block(Number term) {
    Number* of_warps = reinterpret_cast<Number*>(shared_memory);
    const Number of_own_warp = sum_over_lanes(term);
    if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = of_own_warp;
    __syncthreads();
    Number sum = 0;
    if (threadIdx.x == 0) {
        for (int warp = 0; warp < THREADS / WARP; warp++) sum += of_warps[warp];
    }
    __syncthreads();  // before the next sum takes the same memory
    return sum;
}

template <class Number> DEVICE void add_from_block(Number* total, float term) {
    const float sum = sum_over_block(term);
    if (threadIdx.x == 0) atomicAdd(total, Number(sum));
}

// For the kernels that take a frame's pixels in any order: each block has a share of one frame.
struct ShareOfFrame {
    static constexpr int SIZE = THREADS * PIXELS_PER_THREAD;
    static constexpr int SHARES = (PIXELS + SIZE - 1) / SIZE;

    const int frame = blockIdx.x / SHARES;
    const int start = blockIdx.x % SHARES * SIZE;
    // This thread has every THREADS-th pixel from `first` to `end`.
    const int first = start + threadIdx.x;
    const int end = start + SIZE < PIXELS ? start + SIZE : PIXELS;
};
