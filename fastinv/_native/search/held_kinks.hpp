// The kinks that block a fit's steps, for one lane.
//
// Where one unit of a ReLU network switches, the Jacobian jumps by a matrix of rank one, whose rows are all normal to
// the kink. An optimum often lies on a few kinks. Steps that ignore them zigzag, and shrink to nothing far from it.
#pragma once

#include "../linalg/lane_matrix.hpp"
#include "likelihood.hpp"

namespace fastinv::FASTINV_ISA {

class HeldKinks {
    using V = Vec<double>;

  public:
    // So many are held at once. Each takes a row of the linear model.
    static size_t most(size_t n) { return min<size_t>(n, 16); }

    // Both ends of a step, and the network's values there.
    struct Step {
        const V *from, *to, *values_before, *values_after;
    };

    HeldKinks(const Likelihood<double> &likelihood, Arena &arena)
        : m_(likelihood.m), n_(likelihood.n), basis_(arena, most(n_) + 1, n_), jump_(arena.take<double>(n_)) {}

    // If the step ran along the first `count` of the `normals` and crossed just one more kink, appends its normal and
    // returns the share of the step that lies before it. Otherwise returns NaN. `scales` make the inputs comparable.
    double find(const Measurements<double> &rows, size_t lane, const Step &step, const double *scales, V *normals,
                size_t count) const {
        if (count == most(n_)) return not_a_number;
        for (size_t c = 0; c < count; ++c) {
            basis_.fill(c, [&](size_t i) { return normals[c * n_ + i][lane] / scales[i]; });
            leave_out(c, basis_[c]);
            normalise(basis_[c]);
        }
        double *const normal = basis_[count], largest = 0, total = 0, along = 0;
        size_t clearest = 0;
        for (size_t o = 0; o < m_; ++o) {
            const double per_size = find_jump(rows, lane, step, scales, count, o);
            const double share = per_size * inner(jump_, jump_, n_);
            if (share > largest) {
                largest = share;
                clearest = o;
                copy(jump_, n_, normal);
            }
            total += share;
        }
        if (!(largest > least_jump)) return not_a_number;
        normalise(normal);
        for (size_t o = 0; o < m_; ++o) {
            const double per_size = find_jump(rows, lane, step, scales, count, o), part = inner(jump_, normal, n_);
            along += per_size * part * part;
        }
        if (total - along > most_misfit * total) return not_a_number;
        for (size_t i = 0; i < n_; ++i) normals[count * n_ + i][lane] = normal[i] * scales[i];
        return share_before(lane, step, clearest);
    }

  private:
    // Squared shares: of a row's slopes that must jump, and of all jumps that may lie off the normal.
    static constexpr double least_jump = 1e-12, most_misfit = 1e-6;

    void leave_out(size_t count, double *values) const {
        for (size_t c = 0; c < count; ++c) add_scaled(-inner(basis_[c], values, n_), basis_[c], n_, values);
    }

    void normalise(double *values) const {
        const double per_length = 1 / __builtin_sqrt(inner(values, values, n_));
        for (size_t i = 0; i < n_; ++i) values[i] *= per_length;
    }

    // Fills jump_ for one output, less the known kinks. Returns one over the squared size of its slopes, or else 0.
    double find_jump(const Measurements<double> &rows, size_t lane, const Step &step, const double *scales,
                     size_t count, size_t o) const {
        double size = 0;
        for (size_t i = 0, at = m_ + o * n_; i < n_; ++i, ++at) {
            const double unit = rows.low[i][lane] < rows.high[i][lane] ? 1 / scales[i] : 0;
            const double before = unit * step.values_before[at][lane], after = unit * step.values_after[at][lane];
            jump_[i] = after - before;
            size += before * before + after * after;
        }
        leave_out(count, jump_);
        return size > 0 && rows.weights[o][lane] ? 1 / size : 0;
    }

    // Where the output's tangents at both ends meet. On a smooth curve that is about half-way, which proves nothing.
    double share_before(size_t lane, const Step &step, size_t o) const {
        double before = 0, after = 0;
        for (size_t i = 0, at = m_ + o * n_; i < n_; ++i, ++at) {
            const double change = step.to[i][lane] - step.from[i][lane];
            before += step.values_before[at][lane] * change;
            after += step.values_after[at][lane] * change;
        }
        const double share = (after - (step.values_after[o][lane] - step.values_before[o][lane])) / (after - before);
        const double off_centre = __builtin_fabs(share - 0.5);
        return off_centre > 0.1 && off_centre < 0.51 ? clamp(share, 0.0, 1.0) : not_a_number;
    }

    const size_t m_, n_;
    const LaneMatrix basis_;  // orthonormal, of the normals
    double *const jump_;
};

}  // namespace fastinv::FASTINV_ISA
