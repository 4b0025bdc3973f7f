// Lists the rows that still need work, in no order.

#include "job.hpp"

namespace fastinv::cuda {

FASTINV_KERNEL list_open_rows(const Job job) {
    each_item(job.n_items, [&](long item) {
        const long row = job.row_of(item);
        if (job.status[row] >= job.failure) job.next_active[atomicAdd(job.counter, 1u)] = row;
    });
}

}  // namespace fastinv::cuda
