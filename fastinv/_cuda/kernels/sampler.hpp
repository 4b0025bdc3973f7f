// The driver of posteriors. The first warp of a block runs the core's sampler on one row after another, each time in
// the same part of the workspace. Its other warps only help with the passes, which take a tile of 32 particles.

#include "../../_native/stages/sampling/sampling.hpp"

namespace fastinv::cuda {

__noinline__ bool join_pass(const Job &job, Task &task, bool is_wanted) {
    if (!__syncthreads_or(is_wanted)) return false;
    pass(job, job.weights, task, is_wanted ? int(threadIdx.x) : -1);
    return true;
}

// Of a block's part of the workspace.
FASTINV_KERNEL measure(const Job job) {
    fastinv_sampling asked{};
    asked.n_draws = job.n_draws;
    Arena arena{nullptr, cache_line};
    Target<T> target(job, 0, asked, arena);
    const Sampling<T> sampling(target, asked, arena);
    *job.counter = arena.taken / cache_line;
}

FASTINV_KERNEL __launch_bounds__(block_size, blocks_at_once) run(const __grid_constant__ Job job) {
    while (threadIdx.x < n_lane_threads) {
        const long item = first_lane(lane_thread() ? 0 : atomicAdd(job.counter, 1u));
        if (item >= job.n_listed) break;
        const long row = job.listed[item];
        fastinv_sampling asked = job.samplings[row];
        Arena arena{static_cast<char *>(job.workspace) + blockIdx.x * job.workspace_stride, cache_line};
        Target<T> target(job, row, asked, arena);
        const bool is_done = Sampling<T>(target, asked, arena).run(tempers);
        sync_lanes();
        if (!lane_thread()) job.samplings[row] = asked;
        if (!is_done) job.status[row] = given_up;
    }
    Task idle;
    while (join_pass(job, idle, false)) continue;
}

}  // namespace fastinv::cuda
