// Lists the rows that still need work, in no order.

namespace fastinv::cuda {

extern "C" __global__ void list_open_rows(const Job job) {
    const long n_threads = long(gridDim.x) * blockDim.x;
    for (long item = long(blockIdx.x) * blockDim.x + threadIdx.x; item < job.n_items; item += n_threads) {
        const long row = job.row_of(item);
        if (job.status[row] >= job.failure) job.next_active[atomicAdd(job.counter, 1u)] = row;
    }
}

}  // namespace fastinv::cuda
