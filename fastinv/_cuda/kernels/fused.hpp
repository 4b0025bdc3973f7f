// The driver of one kernel, in which a row stays with its threads until it is done. Each thread makes its own row's
// passes, or else the block makes those of a tile of rows together.

namespace fastinv::cuda {

FASTINV_KERNEL __launch_bounds__(block_size, blocks_at_once) run(const Job job) {
    const T *weights = job.weights;
    if constexpr (n_shared_weights > 0) {
        __shared__ Pack shared[max(1, n_shared_weights / pack_size)];
        for (int k = threadIdx.x; k < n_shared_weights / pack_size; k += blockDim.x)
            shared[k] = reinterpret_cast<const Pack *>(job.weights)[k];
        __syncthreads();
        weights = shared[0].items;
    }

    const long per_block = is_tiled ? tile_rows : blockDim.x, stride = gridDim.x * per_block;
    long item = holds_a_task() ? blockIdx.x * per_block + threadIdx.x / n_sharers - stride : job.n_items, row = 0;
    Task task;
    task.item = 0;
    FASTINV_EACH(i, Own) task.point[i] = 0;
    for (Next next = Next::row;;) {
        while (next != Next::pass && item < job.n_items) {
            if (next == Next::advance) {
                next = task.advance(job, row);
                continue;
            }
            // Searches differ in length, so a thread that has finished one takes whichever is next.
            item = job.counter ? long(own_total(sharer() ? 0 : atomicAdd(job.counter, 1u))) : item + stride;
            task.item = item;
            if (item < job.n_items) next = task.begin(job, row = job.row_of(item));
        }
        // A warp or a block makes each pass together, idle threads included.
        if (!(is_tiled ? __syncthreads_or(next == Next::pass) : __any_sync(~0u, next == Next::pass))) return;
        pass(job, weights, task);
        if constexpr (n_sharers == 1) {
            if (next == Next::pass) next = Next::advance;
        } else if (threadIdx.x < max(tile_rows * n_sharers, 32)) {
            task.is_idle = next != Next::pass;
            next = task.advance(job, row);
        }
    }
}

}  // namespace fastinv::cuda
