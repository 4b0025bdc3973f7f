// A step of gradient projection in each lane: back onto some linear constraints, and down a gradient along them.
//
// It is a Program solved roughly, for a tenth of the work. The active rows are orthogonalised by modified
// Gram-Schmidt, and the active set is revised a few times. Whatever that leaves unmet, the next step sees.
//
// Rows that depend on each other, as when there are more of them than inputs, contradict each other off the solutions.
// So they are first pooled into their least squares.
#pragma once

#include "pooled_equations.hpp"

namespace fastinv::FASTINV_ISA {

class ProjectedStep {
    using V = Vec<float>;
    using Lanes = Mask<float>;

  public:
    // A constraint: least <= slopes . change <= most.
    struct Row {
        const V *slopes;
        V least, most;
        float weight;  // in the least squares; 0 keeps it out of them
        V side;        // +1 or -1 where it is held at its upper or lower end, and else 0
        // Its multipliers in the restoration, and in the projection of the gradient.
        V restoring, resisting;
        V floor, miss, per_norm;  // the first keeps a row that depends on others from having no length
        Lanes is_active;          // where it is held, and not pooled
    };

    // Lengths are those of change / unit. Without `seeks_dependence`, rows are pooled only for their number.
    ProjectedStep(size_t most_rows, size_t n, const float *unit, bool seeks_dependence, Arena &arena)
        : rows(arena.take<Row>(most_rows)),
          low(arena.take<V>(n)),
          high(arena.take<V>(n)),
          change(arena.take<V>(n)),
          free(arena.take<V>(n)),
          n_(n),
          unit_(unit),
          seeks_dependence_(seeks_dependence),
          most_used_(most_rows + min(most_rows, n)),
          basis_(arena, most_used_, n),
          lower_(arena, most_used_, most_used_),
          used_(arena.take<Row *>(most_used_)),
          equations_(most_rows, n, arena),
          given_(arena.take<Row *>(most_rows)),
          pooled_(arena.take<Row>(min(most_rows, n))),
          restoration_(arena.take<V>(n)),
          projected_(arena.take<V>(n)) {}

    Row &append(const V *slopes, V least, V most, float weight) {
        return set(rows[n_rows++], slopes, least, most, weight);
    }

    // Finds the restoration, no part of which is longer than `longest`, and what the constraints leave of the gradient.
    void project(const V *gradient, V longest, bool has_held_inputs) {
        is_pooled_ = has_held_inputs ? is_pooled_ | is_crowded() : is_crowded();
        if (!orthogonalise(gradient, longest, has_held_inputs)) orthogonalise(gradient, longest, has_held_inputs);
        for (size_t k = n_used_; k-- > 1;)
            for (size_t j = 0; j < k; ++j) {
                Row &earlier = *used_[j];
                const Lanes is_active = earlier.is_active;
                earlier.restoring = is_active ? fma(-lower_[k][j], used_[k]->restoring, earlier.restoring) : V{};
                earlier.resisting = is_active ? fma(-lower_[k][j], used_[k]->resisting, earlier.resisting) : V{};
            }
        if (any(is_pooled_)) share_out();
        squared_slope = dot(projected_, projected_, n_);
    }

    // Fills `change`, with `step_size` times the projected gradient. Inputs that reach a bound are held there from now
    // on. Returns the lanes in which that or a row's side has changed, so that another projection would differ.
    Lanes take(V step_size) {
        Lanes is_revised{};
        for (size_t i = 0; i < n_; ++i) {
            const V wanted = free[i] * fma(-step_size, projected_[i], restoration_[i]),
                    inside = clip(wanted, low[i], high[i]);
            change[i] = free[i] > 0 ? inside : change[i];
            is_revised |= inside != wanted;
            free[i] = inside != wanted ? V{} : free[i];
        }
        for (Row *row = rows; row < rows + n_rows; ++row) {
            const Lanes is_range = row->least < row->most;
            if (!any(is_range)) continue;
            V side = scaled_multiplier(*row, step_size) * row->side < 0 ? V{} : row->side;
            if (any(row->side == 0)) side = row->side == 0 ? side_of(dot(row->slopes, change, n_), *row) : side;
            is_revised |= is_range & (side != row->side);
            row->side = is_range ? side : row->side;
        }
        return is_revised;
    }

    // The row's multiplier, times `step_size`.
    static V scaled_multiplier(const Row &row, V step_size) { return fma(step_size, row.resisting, row.restoring); }
    static V side_of(V value, const Row &row) {
        return value > row.most ? splat(1.0f) : value < row.least ? splat(-1.0f) : V{};
    }

    Row *const rows;
    V *const low, *const high, *const change;
    V *const free;  // an input's unit, or 0 where it stays on its bound
    size_t n_rows = 0;
    // Of the whole restoration and of the projected gradient; and the gradient's product with the restoration.
    V squared_gap, squared_slope, price;

  private:
    Row &set(Row &row, const V *slopes, V least, V most, float weight) const {
        V norm{};
        for (size_t i = 0; i < n_; ++i) norm = fma(slopes[i] * unit_[i], slopes[i] * unit_[i], norm);
        row.slopes = slopes;
        row.least = least;
        row.most = most;
        row.weight = weight;
        row.floor = fma(norm, splat(1e-10f), splat(1e-30f));
        return row;
    }

    Lanes is_crowded() const {
        // With up to so many rows held for each input, revising the active set finds better corners than pooling does.
        constexpr int most_per_input = 2;
        Lanes n_movable{}, n_held{}, n_equations{};
        for (size_t i = 0; i < n_; ++i) n_movable -= low[i] < high[i];
        for (const Row *row = rows; row < rows + n_rows; ++row) {
            if (!row->weight) continue;
            n_held -= row->side != 0;
            n_equations -= row->least == row->most;
        }
        return (n_equations > n_movable) | (n_held > most_per_input * n_movable);
    }

    // Returns false if it found further lanes to pool, and must begin again.
    bool orthogonalise(const V *gradient, V longest, bool has_held_inputs) {
        // An equation depends on the rows before it if they leave less than so many floors of its squared length.
        constexpr float least_left = 100;
        Lanes room{}, is_dependent{};
        for (size_t i = 0; i < n_; ++i) {
            projected_[i] = gradient[i] * free[i];
            restoration_[i] = V{};
            room -= free[i] > 0;
        }
        n_used_ = 0;
        squared_gap = price = V{};
        if (any(is_pooled_)) pool(longest, has_held_inputs);
        for (Row *row = rows; row < rows + n_rows; ++row) {
            row->restoring = row->resisting = V{};
            row->is_active = (row->side != 0) & ~(row->weight ? is_pooled_ | is_dependent : Lanes{});
            if (!any(row->is_active)) continue;
            add_row(*row, longest, has_held_inputs);
            if (!seeks_dependence_) continue;
            // Where the bounds leave no room, the equation is not to blame, and its long gap tells the run so.
            const Lanes has_room = row->is_active & (row->least == row->most) & (room > 0);
            is_dependent |= has_room & (least_left * row->floor * row->per_norm > 1);
            room += row->is_active;
        }
        is_pooled_ |= is_dependent;
        return !any(is_dependent);
    }

    void pool(V longest, bool has_held_inputs) {
        n_given_ = 0;
        for (Row *row = rows; row < rows + n_rows; ++row) {
            const Lanes is_given = is_pooled_ & (row->side != 0);
            if (!row->weight || !any(is_given)) continue;
            V *const equation = equations_.given[n_given_];
            given_[n_given_++] = row;
            for (size_t i = 0; i < n_; ++i) equation[i] = is_given ? row->weight * row->slopes[i] * free[i] : V{};
            equation[n_] = is_given ? row->weight * miss_of(*row, has_held_inputs) : V{};
        }
        rank_ = equations_.pool(n_given_);
        squared_gap = equations_.squared_leftover();
        for (size_t k = 0; k < rank_; ++k) {
            V *const equation = equations_.pooled[k];
            Lanes has_slope{};
            for (size_t i = 0; i < n_; ++i) has_slope |= (equation[i] *= 1 / unit_[i]) != 0;
            Row &row = set(pooled_[k], equation, -equation[n_], -equation[n_], 0);
            row.side = splat(1.0f);
            row.is_active = has_slope;
            add_row(row, longest, false);
        }
    }

    // Gives the rows that were pooled multipliers with the same effect.
    void share_out() const {
        // As in a penalty method, what is left of a row's miss adds to its multiplier, so that a range which the step
        // meets anyway lets go. With less, a run stalls between many ends. With more, rounding decides which let go.
        constexpr float stiffness = 30;
        for (size_t g = 0; g < n_given_; ++g) {
            Row &row = *given_[g];
            V restoring = stiffness * equations_.leftover(g), resisting{};
            for (size_t k = 0; k < rank_; ++k) {
                restoring = fma(equations_.share(g, k), pooled_[k].restoring, restoring);
                resisting = fma(equations_.share(g, k), pooled_[k].resisting, resisting);
            }
            row.restoring = is_pooled_ ? row.weight * restoring : row.restoring;
            row.resisting = is_pooled_ ? row.weight * resisting : row.resisting;
        }
    }

    V miss_of(const Row &row, bool has_held_inputs) const {
        V miss = row.side > 0 ? -row.most : -row.least;
        for (size_t i = 0; has_held_inputs && i < n_; ++i)
            miss = (free[i] > 0) | (change[i] == 0) ? miss : fma(row.slopes[i], change[i], miss);
        return miss;
    }

    // A row that is idle in a lane adds exact zeros there, even beside infinities, so skipping it when all are idle
    // changes no bit.
    void add_row(Row &row, V longest, bool has_held_inputs) {
        const size_t k = n_used_++;
        used_[k] = &row;
        const Lanes is_active = row.is_active;
        V *const own = basis_[k], miss = is_active ? miss_of(row, has_held_inputs) : V{};
        for (size_t i = 0; i < n_; ++i) own[i] = is_active ? row.slopes[i] * free[i] : V{};
        for (size_t j = 0; j < k; ++j) {
            const Lanes both = is_active & used_[j]->is_active;
            const V share = lower_[k][j] = both ? dot(own, basis_[j], n_) * used_[j]->per_norm : V{};
            for (size_t i = 0; i < n_; ++i) own[i] = both ? fma(-share, basis_[j][i], own[i]) : own[i];
            miss = both ? fma(-share, used_[j]->miss, miss) : miss;
        }
        const V norm = dot(own, own, n_) + (is_active ? row.floor : splat(1.0f));
        row.miss = miss;
        row.per_norm = 1 / norm;
        const V squared_length = miss * miss * row.per_norm;
        row.restoring = miss * row.per_norm;
        if (any(squared_length > longest * longest))
            row.restoring *= squared_length > longest * longest ? longest / sqrt(squared_length) : splat(1.0f);
        const V along = is_active ? dot(own, projected_, n_) : V{};
        row.resisting = -along * row.per_norm;
        squared_gap += squared_length;
        price = fma(-along, row.restoring, price);
        for (size_t i = 0; i < n_; ++i) {
            restoration_[i] = fma(-row.restoring, own[i], restoration_[i]);
            projected_[i] = fma(row.resisting, own[i], projected_[i]);
        }
    }

    const size_t n_;
    const float *const unit_;
    const bool seeks_dependence_;
    const size_t most_used_;
    const Columns<float> basis_, lower_;
    Row **const used_;
    PooledEquations equations_;
    Row **const given_;
    Row *const pooled_;
    V *const restoration_, *const projected_;
    Lanes is_pooled_{};
    size_t n_used_ = 0, n_given_ = 0, rank_ = 0;
};

}  // namespace fastinv::FASTINV_ISA
