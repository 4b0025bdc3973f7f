// The solver's view of a network: values and Jacobians in its heads' spaces. The step, its acceptance
// and the starts know nothing of layers or nodes.
#pragma once

#include "../graph/network.hpp"
#include "head.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> struct Model {
    explicit Model(const fastinv_model &spec)
        : body(static_cast<const Network<T> *>(spec.network)->body),
          n(body.n_inputs),
          n_outputs(body.n_outputs),
          m(n_outputs + spec.constraints.n_out),
          heads(body.links.size()),
          units(spec.units.offset, spec.units.scale, n),
          weights(spec.weights, m),
          centre(spec.centre, m),
          constraints(spec.constraints),
          units_are_guessed(spec.units_are_guessed),
          by_output_(n_outputs) {
        for (size_t h = 0; h < heads.size(); ++h) {
            const Link &link = body.links[h];
            heads[h] = Head<T>(link.function, link.size, n, spec.after_activation);
            for (size_t o = 0; o < link.size; ++o) by_output_[link.first + o] = &heads[h];
        }
    }

    const Head<T> &head_of(size_t o) const { return *by_output_[o]; }
    size_t tile_rows() const { return body.columns * lanes<T>; }

    T standard(double x, size_t i) const { return T((x - units.offset[i]) * units.reciprocal[i]); }

    // Infinite at a bound: clipping then returns the bound bit for bit.
    double to_user(T u, T low, T high, size_t i) const {
        return u <= low ? -infinity : u >= high ? infinity : units.offset[i] + units.scale[i] * u;
    }

    // The values to look for in a table.
    void typical_point(const Vec<T> *aim_low, const Vec<T> *aim_high, Vec<T> *values) const {
        for (size_t o = 0; o < m; ++o) values[o] = clip(splat(centre[o]), aim_low[o], aim_high[o]);
    }

    const Body<T> &body;
    const size_t n, n_outputs, m;  // m counts the constraints too
    const Array<Head<T>> heads;    // one for each link
    const Scaling<double> units;
    const Array<T> weights, centre;
    const Dense<T> constraints;
    const bool units_are_guessed;

  private:
    const Array<const Head<T> *> by_output_;
};

template <class T> class Evaluator {
  public:
    static size_t tile_rows(const Model<T> &model) { return model.tile_rows(); }

    // For up to `n_columns`, which are at most a tile.
    Evaluator(const Model<T> &model, size_t n_columns, Arena &arena)
        : results(arena, n_columns, model.m * (1 + model.n)),
          model_(model),
          pass_(model.body, arena),
          scratch_(arena.take<Vec<T>>(model.n_outputs + 2 * model.n)) {}

    void evaluate(Columns<T> points, size_t n_rows, bool with_jacobians = true) {
        const size_t n_columns = ceil_div(n_rows, lanes<T>), m = model_.m;
        const Columns<T> sums = pass_.evaluate(points, n_rows);
        for (size_t c = 0; c < n_columns; ++c) copy(sums[c], model_.n_outputs, results[c]);
        if (with_jacobians) pass_.differentiate(n_rows, results.from_feature(m), steepest);
        for (size_t h = 0; h < model_.heads.size(); ++h)
            for (size_t c = 0, first = model_.body.links[h].first; c < n_columns; ++c)
                model_.heads[h].transform(results[c] + first,
                                          with_jacobians ? results[c] + m + first * model_.n : nullptr, scratch_);
        if (m == model_.n_outputs) return;
        model_.constraints.apply(points, n_rows, results.from_feature(model_.n_outputs));
        for (size_t c = 0; with_jacobians && c < n_columns; ++c)
            for (size_t o = model_.n_outputs; o < m; ++o)
                for (size_t i = 0; i < model_.n; ++i)
                    results[c][m + o * model_.n + i] = splat(model_.constraints.weight(o - model_.n_outputs, i));
    }

    // m values, then the Jacobian.
    const Columns<T> results;

    // This stands for an infinite slope, as of a square root at zero. A larger one gives too short a step away from it.
    static constexpr double steepest = 1e4;

  private:
    const Model<T> &model_;
    typename Body<T>::Pass pass_;
    Vec<T> *const scratch_;
};

}  // namespace fastinv::FASTINV_ISA
