// The driver for a wide network. A pass is a run of small kernels, with cuBLAS between them for the large products.
// Only the items in `active` take part, and each has the column of the arena that matches its place in that list.

namespace fastinv::cuda {

template <class Body> FASTINV_INLINE void each_active(const Job &job, Body body) {
    each_item(job.n_active, [&](long slot) {
        const long item = job.active ? job.active[slot] : slot;
        body(static_cast<Task *>(job.tasks)[item], item, Strided{job.arena + slot, job.stride});
    });
}

FASTINV_KERNEL measure(const Job job) {
    if (!threadIdx.x && !blockIdx.x) *job.counter = sizeof(Task);
}

// Begins every item if there is no list yet. Lists those that need another pass, which compacts the others away.
FASTINV_KERNEL __launch_bounds__(block_size) advance(const Job job) {
    each_active(job, [&](Task &task, long item, Strided) {
        const long row = job.row_of(task.item = item);
        Next next = job.active ? Next::advance : task.begin(job, row);
        while (next == Next::advance) next = task.advance(job, row);
        if (next == Next::pass) job.next_active[atomicAdd(job.counter, 1u)] = item;
    });
}

}  // namespace fastinv::cuda
