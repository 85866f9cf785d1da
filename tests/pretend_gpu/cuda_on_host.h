// What the CUDA source needs of CUDA, for a C++ compiler. driver.cpp runs each thread as a fibre.
#include <math.h>
#include <string.h>

struct Place {
    struct {
        unsigned x;
    } thread, block, threads, blocks;
};

extern "C" {
extern Place place;
void wait_for_block();
void wait_for_warp();
double trade_in_warp(double value, int distance);
}

#ifndef IS_DRIVER
struct alignas(8) float2 {
    float x, y;
};

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx place.thread
#define blockIdx place.block
#define blockDim place.threads
#define gridDim place.blocks
#define __syncthreads wait_for_block
#define __syncwarp wait_for_warp
#define __ldg(address) (*(address))

template <class Number> Number __shfl_xor_sync(unsigned, Number value, int distance) {
    return trade_in_warp(value, distance);
}

template <class Number> void atomicAdd(Number* total, Number term) { *total += term; }

inline void sincospif(float half_turns, float* sine, float* cosine) {
    *sine = sin(M_PI * half_turns);
    *cosine = cos(M_PI * half_turns);
}

// The driver knows no kernel's struct, so it calls each kernel through one of these.
#define UNCHECKED __attribute__((no_sanitize_thread))
template <class Struct> UNCHECKED void call_with(void (*kernel)(Struct), void** parameters) {
    kernel(*static_cast<Struct*>(parameters[0]));
}
#define ENTRY(kernel) extern "C" UNCHECKED void enter_##kernel(void** given) { call_with(kernel, given); }
#endif
