// The closed form. Its pass runs from a target to x, followed by the layer at which it left a domain, or -1.

#include "task.hpp"

namespace fastinv::cuda {

struct ClosedForm : Evaluation {
    static constexpr int n_inputs = M - 1;

    FASTINV_INLINE Next begin(const Job &job, long row) {
        bool is_valid = true;
        for (int o = 0; o < N; ++o) {
            const T target = job.least(row, o);
            is_valid &= is_finite(target);
            point[o] = (target - T(job.output_offset[o])) / T(job.output_scale[o]);
        }
        for (int i = 0; job.low.data && i < n_inputs; ++i)
            is_valid &= holds_a_number(job.low(row, i), job.high(row, i));
        if (!is_valid) job.status[row] = open;
        return is_valid ? Next::pass : Next::row;
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        const int left_at = int(values[n_inputs]);
        const bool has_left = left_at >= 0, is_final = job.failure != open && !(has_left && is_near_edge(job));
        FASTINV_EACH(i, n_inputs) {
            values[i] = has_left ? T(not_a_number) : job.low.data ? confined(job, row, i, values[i]) : values[i];
        }
        store(job.x + row * n_inputs);
        if (has_left)
            job.status[row] = is_final ? Status::OUT_OF_DOMAIN : open;
        else
            job.status[row] = job.is_checked ? handed_in : Status::UNVERIFIED;
        job.layer[row] = is_final ? left_at : -1;
        if (job.residual && (has_left || !job.is_checked)) job.residual[row] = not_a_number;
        if (job.trace) job.trace[row] = {0, Stage::CLOSED_FORM, Stop::NO_SEARCH, 0};
        return Next::row;
    }

  private:
    // Then another point within tol may have an inverse, which the CPU looks for.
    FASTINV_INLINE bool is_near_edge(const Job &job) const {
        Range range;
        each_head([&](const fastinv_activation &link, int, int) { range = range_of(link); });
        bool is_near = false;
        for (int o = 0; o < N; ++o)
            is_near |= abs(min(point[o] - range.low, range.high - point[o])) <= job.tol[o] / abs(job.output_scale[o]);
        return is_near;
    }

    // Memory traffic limits this task. The answers begin on a pack's boundary, and so do rows of whole packs.
    FASTINV_INLINE void store(T *x) const {
        if constexpr (n_inputs % pack_size) {
            copy<n_inputs>(values, x);
        } else {
            FASTINV_EACH(p, n_inputs / pack_size) {
                Pack pack;
                FASTINV_ALL(k, pack_size) pack.items[k] = values[p * pack_size + k];
                reinterpret_cast<Pack *>(x)[p] = pack;
            }
        }
    }
};

}  // namespace fastinv::cuda
