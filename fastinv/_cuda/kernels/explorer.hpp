// Takes a start to near its optimum in float32, by the core's `RoughIteration`.

#include "../../_native/search/rough_iteration.hpp"
#include "local_fit.hpp"

namespace fastinv::cuda {

struct Explorer : LocalFit {
    RoughIteration::Progress progress;

    FASTINV_INLINE Next begin(const Job &job, long row) {
        set_out(job, row);
        progress = {0, T(job.blurs[row])};
        return Next::pass;
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        const bool is_sound = complete(job);
        assign(RoughIteration::accept(*this, N, products[n_products - 1], is_sound), products, n_products, kept_);
        T pieces[BoxCholesky<T>::width(N)], hessian[N * N];
        Arena arena{pieces};
        const bool is_over = RoughIteration::take_step(*this, N, {kept_, N}, {N, arena}, hessian, true);
        if (!is_over && progress.steps <= job.max_iter) return Next::pass;
        store_best(job);
        job.fit_costs[place(job)] = progress.cost;
        atomicAdd(job.steps + row, unsigned(progress.steps));
        return Next::row;
    }

  private:
    T kept_[n_products];
};

}  // namespace fastinv::cuda
