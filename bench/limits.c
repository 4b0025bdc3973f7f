/* One core's limits: prints float32 multiply-adds a second, then bytes written a second to memory that is not cached.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef float vector __attribute__((vector_size(WIDTH)));
enum { chains = 12, turns = 20000000, n_bytes = 1 << 29 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int argc, char **argv) {
    vector sums[chains], factor = (vector){0} + 0.5f * argc, *memory = aligned_alloc(64, n_bytes);
    double adding = 1e9, writing = 1e9;
    if (!memory || !argv) return 1;
    for (int k = 0; k < chains; ++k) sums[k] = factor + (float)k;
    for (int round = 0; round < 6; ++round) {
        const double start = now();
        for (int turn = 0; turn < turns; ++turn)
#pragma GCC unroll 12
            for (int k = 0; k < chains; ++k) sums[k] = sums[k] * factor + factor;
        for (int k = 0; k < chains; ++k) memory[k] = sums[k];
        __asm__ volatile("" : : "r"(memory) : "memory");
        const double middle = now();
        for (size_t k = 0; k < n_bytes / sizeof(vector); ++k) memory[k] = factor;
        __asm__ volatile("" : : "r"(memory) : "memory");
        const double end = now();
        if (middle - start < adding) adding = middle - start;
        if (end - middle < writing) writing = end - middle;
    }
    printf("%g %g\n", (double)turns * chains * WIDTH / 4 / adding, n_bytes / writing);
}
