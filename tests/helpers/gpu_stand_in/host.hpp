// What CUDA gives a kernel, for a C++ compiler. Blocks run in turn. The threads of a block are coroutines, and each
// runs on until it must wait for others, so a missing barrier gives a wrong answer every time.
#undef _FORTIFY_SOURCE  // which forbids jumps between stacks
#include <math.h>
#include <setjmp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

// The C library has functions of the same names.
#define __global__ __attribute__((visibility("hidden")))
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__
#define __CUDA_ARCH__ 900
#define EXPORTED extern "C" __attribute__((visibility("default")))

struct Launch {
    unsigned n_blocks, n_threads, shared_bytes;
};

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;
static void *shared_memory;

static struct Thread {
    jmp_buf place;
    bool is_done;
    unsigned n_barriers, n_offers[2];
    double offered[2][2];
} threads[1024];
static jmp_buf scheduler;
static unsigned long n_arrivals;
static bool votes[3];

static void give_way() {
    if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static bool __syncthreads_or(bool holds) {
    const unsigned number = threads[threadIdx.x].n_barriers++;
    votes[number % 3] |= holds, votes[(number + 1) % 3] = false;
    for (++n_arrivals; n_arrivals < (number + 1ul) * blockDim.x;) give_way();
    return votes[number % 3];
}

static void __syncthreads() { __syncthreads_or(false); }

// Waits until all these lanes of the warp have offered a value, and gives the one of each. A whole warp and its parts
// keep separate counts, since parts may meet more or less often.
static auto offer(unsigned lanes, double value) {
    const unsigned is_whole = lanes == ~0u, number = threads[threadIdx.x].n_offers[is_whole]++;
    Thread *const warp = threads + threadIdx.x / 32 * 32;
    threads[threadIdx.x].offered[is_whole][number % 2] = value;
    for (unsigned lane = 0; lane < 32; ++lane)
        while (lanes >> lane & 1 && warp[lane].n_offers[is_whole] <= number) give_way();
    return [=](unsigned lane) { return lanes >> lane & 1 ? warp[lane].offered[is_whole][number % 2] : (abort(), 0); };
}

template <class T> static T __shfl_xor_sync(unsigned lanes, T value, int apart) {
    return T(offer(lanes, value)(threadIdx.x % 32 ^ apart));
}

// In a block of only a few threads, each is a warp, and they take turns at their passes.
static bool __any_sync(unsigned lanes, bool holds) {
    if (blockDim.x < 32) return give_way(), holds;
    const auto offered = offer(lanes, holds);
    for (unsigned lane = 0; lane < 32; ++lane) holds |= offered(lane) != 0;
    return holds;
}

template <class T> static T __shfl_sync(unsigned lanes, T value, int source) { return T(offer(lanes, value)(source)); }

static void __syncwarp() {
    if (blockDim.x >= 32) offer(~0u, 0);
}

static double as_factor(double value) { return value; }
static float as_factor(float value) {
    return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, value) >> 13 << 13);
}

// mma.m16n8k4: see tensor_product.hpp.
template <class T> static void multiply_fragment(const T *weights, T input, T *sums) {
    static T given[1024][3];
    T(*const warp)[3] = given + threadIdx.x / 32 * 32, *const own = given[threadIdx.x];
    own[0] = as_factor(weights[0]), own[1] = as_factor(weights[1]), own[2] = as_factor(input);
    __syncwarp();
    for (unsigned lane = threadIdx.x % 32, at = 0; at < 4; ++at)
        for (unsigned k = 0; k < 4; ++k)
            sums[at] = fma(warp[lane / 4 * 4 + k][at / 2], warp[(lane % 4 * 2 + at % 2) * 4 + k][2], sums[at]);
    __syncwarp();
}

static unsigned __ballot_sync(unsigned lanes, bool holds) {
    const auto offered = offer(lanes, holds);
    unsigned found = 0;
    for (unsigned lane = 0; lane < 32; ++lane) found |= unsigned(offered(lane)) << lane;
    return found;
}

static int __popc(unsigned word) { return __builtin_popcount(word); }
static int __ffs(unsigned word) { return __builtin_ffs(word); }
static unsigned atomicAdd(unsigned *sum, unsigned term) { return (*sum += term) - term; }
static void atomicMin(unsigned *least, unsigned value) { *least = value < *least ? value : *least; }
static long __double_as_longlong(double value) { return __builtin_bit_cast(long, value); }
static double __longlong_as_double(long bits) { return __builtin_bit_cast(double, bits); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

template <class Job> void launch_on_host(void (*kernel)(Job), const Launch &launch, const Job &job) {
    static void (*own_kernel)(Job);
    static const Job *own_job;
    own_kernel = kernel, own_job = &job, gridDim.x = launch.n_blocks, blockDim.x = launch.n_threads;
    constexpr size_t stack_bytes = 1 << 18, guard_bytes = 64;
    char *const stacks = (char *)malloc(blockDim.x * stack_bytes);
    shared_memory = malloc(launch.shared_bytes + guard_bytes);
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        // As numbers, these bytes are NaN.
        memset(shared_memory, 0xff, launch.shared_bytes + guard_bytes);
        memset(threads, 0, blockDim.x * sizeof(Thread));
        n_arrivals = votes[0] = 0;
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
            ucontext_t context;
            getcontext(&context);
            context.uc_stack.ss_sp = stacks + threadIdx.x * stack_bytes, context.uc_stack.ss_size = stack_bytes;
            const auto run = +[] {
                own_kernel(*own_job);
                threads[threadIdx.x].is_done = true;
                give_way();
            };
            makecontext(&context, run, 0);
            if (!_setjmp(scheduler)) setcontext(&context);
        }
        for (volatile bool is_busy = true; is_busy;)
            for (threadIdx.x = is_busy = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
                if (!threads[threadIdx.x].is_done && (is_busy = true) && !_setjmp(scheduler))
                    _longjmp(threads[threadIdx.x].place, 1);
        for (size_t k = 0; k < guard_bytes; ++k)
            if (((unsigned char *)shared_memory)[launch.shared_bytes + k] != 0xff) abort();
    }
    free(stacks), free(shared_memory);
}
