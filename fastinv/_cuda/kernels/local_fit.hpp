// What the rough and the exact fit share. Each item takes one of its row's `points` to an optimum.

#include "../../_native/linalg/normal_equations.hpp"
#include "squares.hpp"

namespace fastinv::cuda {

struct LocalFit {
    T point[N], best[N], low[N], high[N];
    T products[n_products];  // of the last pass
    unsigned item, row = 0;
    bool is_idle;

  protected:
    FASTINV_INLINE long place(const Job &job) const {
        return row * job.width + job.first_attempt + item / unsigned(job.n_listed);
    }

    FASTINV_INLINE void set_out(const Job &job, long own_row) {
        row = own_row;
        FASTINV_OWN(i) {
            low[i] = inner_input(job, job.low(row, i), i);
            high[i] = inner_input(job, job.high(row, i), i);
            const T given = inner_input(job, job.points[place(job) * N + i], i);
            best[i] = point[i] = clip(is_finite(given) ? given : 0, low[i], high[i]);
        }
    }

    static FASTINV_INLINE void take_out(const NormalEquations<T> &sums, int i) {
        FASTINV_OWN(j) sums.at(max(i, j), min(i, j)) = 0;
        sums.at(N, i) = 0;
    }

    // Adds the priors to the products. An input that is held has no slope. Returns whether all is finite.
    FASTINV_INLINE bool complete(const Job &job) {
        const NormalEquations<T> sums(products, N);
#pragma unroll 1
        for (int p = 0; job.is_scaled && p < n_priors; ++p) {
            const Scored<T> term = score_prior(job, p, prior_values_of(job, row, p), point);
            T slopes[N];
            FASTINV_OWN(i) slopes[i] = term.slope * job.prior_forms[p * N + i];
            FASTINV_OWN(i) {
                FASTINV_OWN(j) if (j <= i) sums.at(i, j) = fma(slopes[i], slopes[j], sums.at(i, j));
                sums.at(N, i) = fma(slopes[i], term.residual, sums.at(N, i));
            }
            sums.squares() += term.cost;
        }
        FASTINV_OWN(i) if (!(low[i] < high[i])) take_out(sums, i);
        return all_finite(products, n_products);
    }

    // An input on a bound gets that bound bit for bit.
    FASTINV_INLINE void store_best(const Job &job) const {
        FASTINV_OWN(i) {
            const double inside = fma(double(best[i]), job.input_scale[i], job.input_offset[i]);
            const double x = best[i] <= low[i] ? -infinity : best[i] >= high[i] ? infinity : inside;
            job.points[place(job) * N + i] = clip(x, job.low(row, i), job.high(row, i));
        }
    }
};

}  // namespace fastinv::cuda
