// The few functions of libcuda that ptyrecon calls, on the host.
//
// A module is a shared library of the CUDA source, and each thread of a block is a fibre. A warp runs as far
// ahead of the others as its barriers allow, and a thread of its neighbours. So with a barrier missing,
// some thread reads too early in one order or in the other.
//
// Modules that are built with -fsanitize=thread report each load and store here. Those must lie in
// the launch's tensors, its shared memory, or the thread's own. The sectors that they touch are counted.
#undef _FORTIFY_SOURCE  // which forbids a longjmp to another stack
#include <dlfcn.h>
#include <setjmp.h>
#include <stdint.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#define IS_DRIVER
#include "cuda_on_host.h"

namespace {
constexpr int WARP = 32;
constexpr int MOST_THREADS = 1024;
constexpr int USUAL_SHARED_BYTES = 48 * 1024;
constexpr int ROOM_FOR_SHARED_BYTES = 256 * 1024;
constexpr int STACK_BYTES = 32 * 1024;
constexpr int SECTOR_BYTES = 32;
constexpr int FAILED = 1;

enum Access { READ = 1, WRITTEN = 2 };
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

struct Function {
    void (*enter)(void**);
    int allowed_shared_bytes = USUAL_SHARED_BYTES;
};

struct Array {
    uintptr_t begin, end;
    std::vector<char> touched;  // by sector
};

std::string fault;
std::vector<Array> arrays;
const Function* function;
void** parameters;
unsigned shared_bytes;

alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
jmp_buf scheduler, fibres[MOST_THREADS];
State states[MOST_THREADS];
double offers[MOST_THREADS];
int fibres_made = 0;

void pause_at(State state) {
    states[place.thread.x] = state;
    if (!_setjmp(fibres[place.thread.x])) _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        pause_at(DONE);
        function->enter(parameters);
    }
}

void resume(int thread) {
    place.thread.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread], 1);
}

void make_fibre(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, STACK_BYTES};
    makecontext(&context, live, 0);
    place.thread.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

int fail(const std::string& why) {
    if (fault.empty()) fault = why;
    return FAILED;
}

bool are_alike(int first, int count) {
    return std::count(states + first, states + first + count, states[first]) == count;
}
}  // namespace

extern "C" {
Place place;
alignas(64) double shared_memory[ROOM_FOR_SHARED_BYTES / sizeof(double)];

// For the tests to set, and to read.
int is_reversed = 0;
int shuffle_seed = 0;  // if not 0, blocks run in an order of chance, as do their atomic sums on a card
int most_shared_bytes = 0;
int64_t moved_bytes = 0;  // by each launch: the sectors that it reads, and those that it writes

void wait_for_block() { pause_at(AT_BLOCK_BARRIER); }
void wait_for_warp() { pause_at(AT_WARP_BARRIER); }

double trade_in_warp(double value, int distance) {
    offers[place.thread.x] = value;
    wait_for_warp();
    value = offers[place.thread.x ^ distance];
    wait_for_warp();
    return value;
}

void allow_array(uintptr_t begin, int64_t bytes) {
    arrays.push_back({begin, begin + bytes, std::vector<char>(bytes / SECTOR_BYTES + 1)});
}

static void check_access(uintptr_t address, size_t bytes, Access kind) {
    const auto is_in = [&](const void* begin, size_t size) {
        return address >= uintptr_t(begin) && address + bytes <= uintptr_t(begin) + size;
    };
    if (is_in(stacks[place.thread.x], STACK_BYTES) || is_in(shared_memory, shared_bytes)) return;
    if (is_in(&place, sizeof(place))) return;
    for (Array& array : arrays) {
        if (address < array.begin || address + bytes > array.end) continue;
        char& touched = array.touched[(address - array.begin) / SECTOR_BYTES];
        moved_bytes += touched & kind ? 0 : SECTOR_BYTES;
        touched |= kind;
        return;
    }
    fail("a thread reached outside its memory");
    pause_at(DONE);  // before it does harm
}

#define CHECKS(bytes)                                                                 \
    void __tsan_read##bytes(uintptr_t address) { check_access(address, bytes, READ); } \
    void __tsan_write##bytes(uintptr_t address) { check_access(address, bytes, WRITTEN); }
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
void __tsan_read_range(uintptr_t address, size_t bytes) { check_access(address, bytes, READ); }
void __tsan_write_range(uintptr_t address, size_t bytes) { check_access(address, bytes, WRITTEN); }
void __tsan_init() {}

static void run_block(int threads) {
    memset(shared_memory, 0xff, shared_bytes);  // NaN
    const auto in_order = [](int index, int count) { return is_reversed ? count - 1 - index : index; };
    do {
        for (int warp = 0; warp < threads / WARP; warp++) {
            const int first = in_order(warp, threads / WARP) * WARP;
            do {
                for (int lane = 0; lane < WARP && fault.empty(); lane++) resume(first + in_order(lane, WARP));
                if (!are_alike(first, WARP)) fail("a warp's threads wait at different barriers");
            } while (states[first] == AT_WARP_BARRIER && fault.empty());
        }
        if (!are_alike(0, threads)) fail("only some of a block's threads wait at a barrier");
    } while (states[0] != DONE && fault.empty());
}

int cuLaunchKernel(const Function* given, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned bytes, void*,
                   void** given_parameters, void** extra) {
    const bool is_flat = blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1 && !extra;
    if (!is_flat || !blocks || threads % WARP || threads > MOST_THREADS) return fail("invalid grid");
    if (int(bytes) > given->allowed_shared_bytes) return fail("too much shared memory");
    function = given;
    parameters = given_parameters;
    shared_bytes = bytes;
    place.threads.x = threads;
    place.blocks.x = blocks;
    while (fibres_made < int(threads)) make_fibre(fibres_made++);

    std::vector<unsigned> order(blocks);
    std::iota(order.begin(), order.end(), 0);
    if (is_reversed) std::reverse(order.begin(), order.end());
    if (shuffle_seed) std::shuffle(order.begin(), order.end(), std::mt19937(shuffle_seed++));
    for (unsigned block : order) {
        place.block.x = block;
        if (fault.empty()) run_block(threads);
    }
    arrays.clear();
    if (fault.empty()) return 0;
    fibres_made = 0;  // they are stuck in the kernel
    return FAILED;
}

int cuDeviceGet(int* card, int ordinal) {
    *card = ordinal;
    return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
    *value = most_shared_bytes;
    return attribute == 97 ? 0 : fail("unknown attribute");
}

int cuModuleLoadData(void** module, const char* path) {
    *module = dlopen(path, RTLD_NOW);
    return *module ? 0 : fail(dlerror());
}

int cuModuleGetFunction(Function** found, void* module, const char* name) {
    void* entry = dlsym(module, (std::string("enter_") + name).c_str());
    if (!entry) return fail("named symbol not found");
    *found = new Function{reinterpret_cast<void (*)(void**)>(entry)};
    return 0;
}

int cuFuncSetAttribute(Function* chosen, int attribute, int value) {
    if (attribute != 8 || value > most_shared_bytes) return fail("invalid argument");
    chosen->allowed_shared_bytes = value;
    return 0;
}

int cuGetErrorString(int, const char** text) {
    static std::string last;
    last = fault;
    fault.clear();
    *text = last.c_str();
    return 0;
}
}
