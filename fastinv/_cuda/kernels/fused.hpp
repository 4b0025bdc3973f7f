// The driver of one kernel, in which a row stays with its threads until it is done. Each thread makes its own row's
// passes, or else the block makes those of a tile of rows together.

namespace fastinv::cuda {

// The passes of a block whose threads hold a task each, a tile at a time. So all threads then work on their tasks at
// once, which would take as long for one tile. Returns whether there were any.
FASTINV_INLINE bool pass_in_tiles(const Job &job, Task &task, bool is_wanted) {
    __shared__ int counts[block_size / 32];
    const unsigned wanting = __ballot_sync(~0u, is_wanted), warp = threadIdx.x / 32;
    counts[warp] = __popc(wanting);
    __syncthreads();
    int slot = __popc(wanting & ~(~0u << threadIdx.x % 32)), count = 0;
    FASTINV_ALL(other, block_size / 32) {
        slot += other < warp ? counts[other] : 0;
        count += counts[other];
    }
#pragma unroll 1
    for (int left = count; left > 0; left -= tile_rows, slot -= tile_rows)
        pass(job, job.weights, task, is_wanted && slot < tile_rows ? slot : -1);
    return count;
}

FASTINV_KERNEL __launch_bounds__(block_size, blocks_at_once) run(const Job job) {
    const T *weights = job.weights;
    if constexpr (n_shared_weights > 0) {
        __shared__ Pack shared[max(1, n_shared_weights / pack_size)];
        for (int k = threadIdx.x; k < n_shared_weights / pack_size; k += blockDim.x)
            shared[k] = reinterpret_cast<const Pack *>(job.weights)[k];
        __syncthreads();
        weights = shared[0].items;
    }

    // A short list of items is spread over all blocks.
    const long spread = clamp<long>(ceil_div(job.n_items, gridDim.x * tile_rows) * tile_rows, tile_rows, blockDim.x);
    const long per_block = !is_tiled ? blockDim.x : n_sharers > 1 ? tile_rows : spread, stride = gridDim.x * per_block;
    const int own = threadIdx.x / n_sharers;
    long item = own < per_block ? blockIdx.x * per_block + own - stride : job.n_items, row = 0;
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
        if constexpr (n_sharers > 1) {
            if (!__syncthreads_or(next == Next::pass)) return;
            pass(job, weights, task, own < tile_rows ? own : -1);
            task.is_idle = next != Next::pass;
            if (threadIdx.x < max(tile_rows * n_sharers, 32)) next = task.advance(job, row);
            continue;
        }
        if (!(is_tiled ? pass_in_tiles(job, task, next == Next::pass) : __any_sync(~0u, next == Next::pass))) return;
        if constexpr (!is_tiled) pass(job, weights, task, 0);
        if (next == Next::pass) next = Next::advance;
    }
}

}  // namespace fastinv::cuda
