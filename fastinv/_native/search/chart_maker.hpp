// Draws an atlas's charts, one in each lane, by inverse interpolation.
//
// Newton steps lead from a seed to an anchor whose keys lie in the cell. The basis is a right inverse of the keys'
// Jacobian there. The network is then evaluated at a few nodes s of that plane, and s is fitted as a polynomial of the
// keys that came out. No node is solved for, and the fit's residuals tell how good the chart is.
#pragma once

#include "../simd/queue.hpp"
#include "survey.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class ChartMaker {
    using V = Vec<T>;

  public:
    // It borrows an evaluator, and columns for its points, that hold `tile` rows.
    ChartMaker(const Atlas<T> &atlas, const Survey<T> &survey, const Model<T> &model, Evaluator<T> &evaluator,
               Columns<T> points, size_t tile, Arena &arena)
        : atlas_(atlas),
          survey_(survey),
          model_(model),
          evaluator_(evaluator),
          points_(points),
          tile_(tile),
          n_(atlas.n),
          d_(atlas.d),
          interrupted_(arena.interrupted),
          step_(d_, n_, arena),
          fit_(atlas.monomials.size(), survey.n_nodes, arena),
          chart_(arena.take<V>(atlas.width)),
          anchor_(chart_ + atlas.anchor_at),
          jacobian_(arena.take<V>(d_ * n_)),
          weights_(arena.take<V>(n_)),
          point_(arena.take<V>(n_)),
          packed_(tile, n_, arena),
          keys_(arena, tile / lanes<T>, d_),
          moves_(arena, survey.n_nodes, d_),
          reached_(arena, survey.n_nodes, d_),
          work_(arena.take<V>(fit_.count + fit_.length)) {
        // Where the relations could not be told, only the patches' directions are sure to keep them.
        if (const auto &shape = survey.shape)
            shaped_.emplace(*shape, d_, shape->begins_in_span && !shape->n_relations, arena);
    }

    // Up to a column of cells. Returns false, and keeps none, if it was interrupted.
    bool draw(const uint32_t *cells, size_t count) {
        for (size_t k = 0; k < d_; ++k)
            centre_[k] = fill_lanes<T>(count, [&](size_t lane) { return atlas_.centre(cells[lane], k); });
        const Mask<T> is_anchored = find_anchors(count) & first_lanes<T>(count);
        if (interrupted_()) return false;
        V likely_miss = splat<T>(infinity);
        if (any(is_anchored)) {
            find_basis(), sample(lane_bits(is_anchored));
            likely_miss = fit();
            to_user_units();
        }
        if (interrupted_()) return false;
        const Mask<T> is_useful = is_anchored & (chart_[0] < T(tuning::useless_error));
        for (size_t lane = 0; lane < count; ++lane) {
            const Grade grade = likely_miss[lane] < tuning::close_error ? Grade::close : Grade::rough;
            atlas_.keep(cells[lane], chart_, lane, is_useful[lane] ? grade : Grade::useless);
        }
        return true;
    }

  private:
    // Leaves each anchor's `miss_` and `jacobian_`. One beside its cell will do: the box may reach only a part of it.
    Mask<T> find_anchors(size_t count) {
        size_t seeds[lanes<T>];
        V squares{};
        for (size_t lane = 0; lane < count; ++lane) {
            T centre[FASTINV_MOST_KEYS];
            for (size_t k = 0; k < d_; ++k) centre[k] = centre_[k][lane];
            const auto choice = survey_.seed_for(centre);
            seeds[lane] = choice.seed, squares[lane] = choice.squares;
        }
        for (size_t i = 0; i < n_; ++i)
            anchor_[i] = fill_lanes<T>(count, [&](size_t lane) { return survey_.seed(seeds[lane])[i]; });
        if (shaped_)
            shaped_->step.use_patches(
                fill_lanes<T>(count, [&](size_t lane) { return survey_.shape->patch_of[seeds[lane]]; }));

        // A chart that would leave the data is left to the solver, which sets out anew for each row. A lower
        // share of the reach keeps more answers near, and leaves it more rows.
        const T reach = shaped_ ? T(0.35) * survey_.shape->reach : 0;
        const Mask<T> is_far = shaped_ ? squares > reach * reach : Mask<T>{};
        Mask<T> goes_on = first_lanes<T>(count) & ~is_far;
        V last_cost = splat<T>(infinity);
        for (int steps = 0;; ++steps) {
            linearise(count);
            const V cost = dot(miss_, miss_, d_);
            const Mask<T> is_off = shaped_ ? ~survey_.shape->keeps_relations(anchor_) : Mask<T>{};
            goes_on &=
                is_off | ((cost > T(tuning::anchor_miss * tuning::anchor_miss)) & (abs(cost - last_cost) > cost / 16));
            if (!any(goes_on) || steps == tuning::anchor_steps || interrupted_())
                return ~is_off & ~is_far & (cost < T(tuning::furthest_anchor * tuning::furthest_anchor));
            const V *const change = step_to_centre(cost, goes_on);
            for (size_t i = 0; i < n_; ++i) anchor_[i] = goes_on ? anchor_[i] + change[i] : anchor_[i];
            last_cost = cost;
        }
    }

    const V *step_to_centre(V cost, Mask<T> wanted) {
        // This damping keeps a step within one standard unit.
        const V size = dot(jacobian_, jacobian_, d_ * n_), damping = cost / 4 + least_damping(size);
        if (shaped_) {
            shaped_->step.begin_at(anchor_, survey_.low.begin(), survey_.high.begin());
            shaped_->step.solve(jacobian_, miss_, size, damping, wanted);
            return shaped_->step.change;
        }
        for (size_t i = 0; i < n_; ++i)
            step_.low[i] = survey_.low[i] - anchor_[i], step_.high[i] = survey_.high[i] - anchor_[i];
        step_.solve(jacobian_, miss_, damping, tuning::root_rounds, wanted);
        return step_.change;
    }

    void linearise(size_t count) {
        evaluator_.evaluate({anchor_, 0}, count);
        atlas_.linearise(evaluator_.results[0], miss_, jacobian_);
        for (size_t k = 0; k < d_; ++k) miss_[k] -= centre_[k];
    }

    // An input near a bound moves only where the others cannot do its work.
    void find_basis() {
        if (shaped_)
            return shaped_->find_within(jacobian_, anchor_, survey_.low.begin(), survey_.high.begin(), basis(0));
        for (size_t i = 0; i < n_; ++i) {
            const V room = min(anchor_[i] - survey_.low[i], survey_.high[i] - anchor_[i]);
            const V weight = clip(room, splat<T>(tuning::bound_mobility), splat<T>(1));
            weights_[i] = survey_.low[i] < survey_.high[i] ? weight : V{};
            for (size_t k = 0; k < d_; ++k) jacobian_[k * n_ + i] *= weights_[i];
            step_.low[i] = -(step_.high[i] = splat<T>(infinity));
        }
        for (size_t k = 0; k < d_; ++k) {
            V residual[FASTINV_MOST_KEYS] = {};
            residual[k] = splat<T>(-1);
            step_.solve(jacobian_, residual, least_damping(dot(jacobian_, jacobian_, d_ * n_)), 1);
            for (size_t i = 0; i < n_; ++i) basis(k)[i] = step_.change[i] * weights_[i];
        }
    }

    // Fills `moves_` along the basis, and the offsets `reached_`. Only the `wanted` lanes' points are evaluated.
    void sample(unsigned wanted) {
        const size_t n_wanted = __builtin_popcount(wanted), nodes_at_once = tile_ / n_wanted;
        for (size_t first = 0; first < survey_.n_nodes && !interrupted_(); first += nodes_at_once) {
            const size_t end = min(first + nodes_at_once, survey_.n_nodes);
            for (size_t node = first; node < end; ++node) {
                copy(anchor_, n_, point_);
                for (size_t k = 0; k < d_; ++k)
                    add_multiple(moves_[node][k] = survey_.nodes[node * d_ + k] - miss_[k], basis(k), n_, point_);
                packed_.push(point_, wanted);
            }
            const size_t count = packed_.reopen();
            for (size_t at = 0; at < count; at += lanes<T>) packed_.read(at, count - at, points_[at / lanes<T>]);
            evaluator_.evaluate(points_, count, false);
            atlas_.keys.apply(evaluator_.results, ceil_div(count, lanes<T>) * lanes<T>, keys_);
            for (size_t node = first, at = 0; node < end; ++node) {
                T keys[FASTINV_MOST_KEYS][lanes<T>] = {};
                each_lane(wanted, [&](size_t lane) {
                    for (size_t k = 0; k < d_; ++k) keys[k][lane] = keys_[at / lanes<T>][k][at % lanes<T>];
                    ++at;
                });
                for (size_t k = 0; k < d_; ++k) reached_[node][k] = load<T>(keys[k]) - centre_[k];
            }
        }
    }

    // Fills the chart's error and coefficients. Returns the error in units of tol.
    V fit() {
        const size_t n_terms = fit_.count, n_nodes = fit_.length;
        for (size_t node = 0; node < n_nodes; ++node) {
            atlas_.monomials.evaluate(reached_[node], work_);
            for (size_t term = 0; term < n_terms; ++term) fit_[term][node] = work_[term];
        }
        fit_.factor([](size_t) { return splat<T>(tuning::chart_ridge); });
        V squares{}, squares_in_tol{};
        for (size_t k = 0; k < d_; ++k) {
            V *const coefficients = chart_ + 1 + k * n_terms;
            // The linear part is known, and would only bring rounding.
            for (size_t node = 0; node < n_nodes + n_terms; ++node)
                work_[node] = node < n_nodes ? moves_[node][k] - reached_[node][k] + miss_[k] : V{};
            for (size_t term = 0; term < n_terms; ++term) coefficients[term] = fit_.remove(term, work_);
            fit_.divide_by_upper(coefficients);
            coefficients[0] -= miss_[k], coefficients[1 + k] += 1;
            const V variance = dot(work_, work_, n_nodes) / T(n_nodes - n_terms);
            squares += variance, squares_in_tol += variance * survey_.per_tol[k] * survey_.per_tol[k];
        }
        chart_[0] = sqrt(squares);
        return sqrt(squares_in_tol);
    }

    void to_user_units() const {
        for (size_t i = 0; i < n_; ++i) {
            const T scale = T(model_.units.scale[i]);
            anchor_[i] = fma(anchor_[i], splat(scale), splat(T(model_.units.offset[i])));
            for (size_t k = 0; k < d_; ++k) basis(k)[i] *= scale;
        }
    }

    V *basis(size_t key) const { return chart_ + atlas_.basis_at + key * n_; }

    const Atlas<T> &atlas_;
    const Survey<T> &survey_;
    const Model<T> &model_;
    Evaluator<T> &evaluator_;
    const Columns<T> points_;
    const size_t tile_, n_, d_;
    const Interrupt interrupted_;
    DampedStep<T> step_;
    GramSchmidt<T> fit_;
    V *const chart_, *const anchor_, *const jacobian_, *const weights_, *const point_;
    Queue<T> packed_;
    const Columns<T> keys_, moves_, reached_;
    V *const work_;
    std::optional<ShapedBasis<T>> shaped_;
    V centre_[FASTINV_MOST_KEYS], miss_[FASTINV_MOST_KEYS];
};

}  // namespace fastinv::FASTINV_ISA
