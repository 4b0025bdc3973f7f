// What the searches for a target share: a box in standardised inputs, and starts from the table that _starts.py makes.

#include "task.hpp"

namespace fastinv::cuda {

struct Search : Evaluation {
    T low[Own], high[Own], best[Own];  // the best point of this attempt

  protected:
    static constexpr int n_keys = min(M, most_keys);

    FASTINV_INLINE bool load_box(const Job &job, long row) {
        bool is_valid = true;
        FASTINV_OWN(k) {
            const int i = is_input(k) ? input_at(k) : 0;
            is_valid &= holds_a_number(job.low(row, i), job.high(row, i));
            low[k] = is_input(k) ? inner_input(job, job.low(row, i), i) : 0;
            high[k] = is_input(k) ? inner_input(job, job.high(row, i), i) : 0;
        }
        return !any_sharer(!is_valid);
    }

    // Descends the tree to the leaf of the values that are `wanted`.
    FASTINV_INLINE void find_nearest(const Job &job, const T *wanted) {
        project<n_keys>(job.to_keys, wanted, keys_);
        int node = 1;
        while (node < job.n_leaves) {
            const T *const plane = job.planes + node * (n_keys + 1);
            T along = 0;
            FASTINV_ALL(k, n_keys) along = fma(plane[k], keys_[k], along);
            node = 2 * node + (along >= plane[n_keys]);
        }
        leaf_ = node - job.n_leaves;
    }

    // x0 comes first, if there is one. Then come the table's entries.
    FASTINV_INLINE Next start(const Job &job, long row) {
        const int turn = attempt++ - (job.inputs.data != nullptr);
        return turn < 0 ? start_at(job, [&](int i) { return job.inputs(row, i); }) : start_from_table(job, turn);
    }

    // `given` gives each input in the user's units.
    template <class Given> FASTINV_INLINE Next start_at(const Job &job, Given given) {
        FASTINV_OWN(k) place(k, is_input(k) ? T(inner_input(job, given(input_at(k)), input_at(k))) : 0);
        return Next::pass;
    }

    // Each turn takes the best entry of another leaf: the row's own, then its neighbours in the tree, and now and then
    // one from anywhere. A start whose pass is stored, and which the box leaves in its place, needs no other. Sharers
    // advance only after a pass.
    FASTINV_INLINE Next start_from_table(const Job &job, unsigned turn) {
        const unsigned period = job.random_every;
        const unsigned away = turn % period == period - 1 ? turn * 0x9e3779b9u >> 12 : turn - turn / period;
        const long entry = best_of(job, (leaf_ ^ away) & (job.n_leaves - 1));
        bool has_moved = false;
        FASTINV_OWN(k) {
            const T given = is_input(k) ? job.entries[entry * N + input_at(k)] : 0;
            place(k, given);
            has_moved |= point[k] != given;
        }
        if (n_sharers > 1 || !job.passes || has_moved) return Next::pass;
        const T *const stored = job.passes + entry * (M + M * N);
        FASTINV_OUTPUTS(o) {
            values[o] = stored[o];
            FASTINV_OWN(k) jacobian[o * Own + k] = stored[M + o * N + k];
        }
        return Next::advance;
    }

    FASTINV_INLINE void store_best(const Job &job, long row) const { store_best(job, row, job.x + row * N); }

    // An input on a bound gets that bound bit for bit.
    FASTINV_INLINE void store_best(const Job &job, long row, T *x) const {
        FASTINV_OWN(k) if (is_input(k)) {
            const int i = input_at(k);
            const double inside = fma(double(best[k]), job.input_scale[i], job.input_offset[i]);
            x[i] = confined(job, row, i, best[k] <= low[k] ? -infinity : best[k] >= high[k] ? infinity : inside);
        }
    }

    int attempt;
    uint32_t all_steps;

  private:
    FASTINV_INLINE void place(int k, T given) {
        best[k] = point[k] = clip(is_finite(given) ? given : 0, low[k], high[k]);
    }

    // The nearest in the keys. Where entries have metrics, that is by the length of the Gauss-Newton step from each.
    FASTINV_INLINE long best_of(const Job &job, long leaf) const {
        long nearest = leaf * job.leaf_size;
        T least = infinity;
#pragma unroll 2
        for (long entry = nearest; entry < (leaf + 1) * job.leaf_size; ++entry) {
            T apart[n_keys], square = 0;
            FASTINV_ALL(k, n_keys) apart[k] = job.entry_keys[entry * n_keys + k] - keys_[k];
            FASTINV_ALL(k, n_keys) {
                T part = apart[k];
                if (job.metrics) {
                    const T *const line = job.metrics + (entry * n_keys * (n_keys + 1) + k * (k + 1)) / 2;
                    part = 0;
                    FASTINV_ALL(j, k + 1) part = fma(line[j], apart[j], part);
                }
                square = fma(part, part, square);
            }
            if (square < least) nearest = entry;
            least = min(square, least);
        }
        return nearest;
    }

    T keys_[n_keys];
    int leaf_;
};

}  // namespace fastinv::cuda
