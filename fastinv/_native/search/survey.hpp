// What all of an atlas's charts are drawn from: the box, the nodes of a cell, and seeds for the anchors.
#pragma once

#include <optional>

#include "shaped_charts.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> class Survey {
    using V = Vec<T>;

  public:
    // The box is in the user's units, and `tol` in the network's. After an interrupt, the survey is of no use.
    Survey(const fastinv_atlas &spec, const Atlas<T> &atlas, const Model<T> &model, const double *box_low,
           const double *box_high, const double *tol, fastinv_interrupt *interrupt)
        : n_nodes(spec.n_nodes),
          nodes(spec.nodes, n_nodes * atlas.d),
          low(model.n),
          high(model.n),
          per_tol(atlas.d),
          n_(model.n),
          d_(atlas.d),
          n_columns_(ceil_div(spec.n_seeds, lanes<T>)),
          seeds_(spec.seeds, spec.n_seeds * n_),
          keys_(n_columns_ * d_),
          handicaps_(n_columns_),
          metrics_(spec.shape ? n_columns_ * d_ * d_ : 0) {
        if (spec.shape) shape.emplace(*spec.shape, n_);
        for (size_t i = 0; i < n_; ++i)
            low[i] = model.standard(box_low[i], i), high[i] = model.standard(box_high[i], i);
        for (size_t k = 0; k < d_; ++k) {
            double slack = 0;
            for (size_t o = 0; o < model.m; ++o) slack += __builtin_fabs(atlas.keys.weight(k, o)) * tol[o];
            per_tol[k] = T(1 / slack);
        }
        const Array<char> workspace(Arena::size_of<Scratch>(model, shape, d_));
        Arena arena(workspace.begin(), interrupt);
        Scratch scratch(model, shape, d_, arena);
        rate_seeds(spec, atlas, model.body.columns, scratch, arena.interrupted);
    }

    // Standardised.
    const T *seed(size_t number) const { return &seeds_[number * n_]; }

    struct Choice {
        size_t seed;
        T squares;  // how badly it suits
    };

    // The seed that suits these keys best.
    Choice seed_for(const T *centre) const {
        V least = splat<T>(infinity), column{};
        for (size_t c = 0; c < n_columns_; ++c) {
            V squares = handicaps_[c];
            for (size_t k = 0; k < d_; ++k) {
                const V apart = keys_[c * d_ + k] - centre[k];
                V pull = shape ? V{} : apart;
                for (size_t l = 0; shape && l < d_; ++l)
                    pull = fma(metrics_[(c * d_ + k) * d_ + l], keys_[c * d_ + l] - centre[l], pull);
                squares = fma(apart, pull, squares);
            }
            column = squares < least ? splat(T(int(c))) : column, least = min(squares, least);
        }
        size_t best = 0;
        for (size_t lane = 1; lane < lanes<T>; ++lane) best = least[lane] < least[best] ? lane : best;
        return {size_t(column[best]) * lanes<T> + best, least[best]};
    }

    const size_t n_nodes;
    const Array<T> nodes;
    const Array<T> low, high;  // standardised
    const Array<T> per_tol;    // of each key
    std::optional<DataShape<T>> shape;

  private:
    struct Scratch {
        Scratch(const Model<T> &model, const std::optional<DataShape<T>> &shape, size_t d, Arena &arena)
            : evaluator(model, model.body.columns, arena),
              step(d, model.n, arena),
              points(arena, model.body.columns, model.n),
              jacobian(arena.take<V>(d * model.n)),
              basis(arena.take<V>(d * model.n)) {
            if (shape) shaped.emplace(*shape, d, shape->begins_in_span, arena);
        }

        Evaluator<T> evaluator;
        DampedStep<T> step;
        const Columns<T> points;
        V *const jacobian, *const basis;
        std::optional<ShapedBasis<T>> shaped;
    };

    // The inverse is smoothest where the keys answer most strongly to the inputs, and has most room near the centre.
    void rate_seeds(const fastinv_atlas &spec, const Atlas<T> &atlas, size_t tile_columns, Scratch &scratch,
                    Interrupt interrupted) const {
        const Array<V> weakness(n_columns_);
        double strength = 0;
        for (size_t c = 0; c < n_columns_ && !interrupted(); ++c) {
            const size_t n_left = spec.n_seeds - c * lanes<T>, count = min(lanes<T>, n_left), place = c % tile_columns;
            if (!place) {
                const size_t n_rows = min(tile_columns * lanes<T>, n_left);
                load_columns(&seeds_[c * lanes<T> * n_], n_rows, n_, scratch.points);
                scratch.evaluator.evaluate(scratch.points, n_rows);
            }
            atlas.linearise(scratch.evaluator.results[place], &keys_[c * d_], scratch.jacobian);
            if (shape) {
                rate_along_data(c, count, scratch.points[place], scratch);
                continue;
            }
            for (size_t i = 0; i < n_; ++i)
                for (size_t k = 0; low[i] == high[i] && k < d_; ++k) scratch.jacobian[k * n_ + i] = V{};
            for (size_t k = 0; k < d_; ++k) {
                V residual[FASTINV_MOST_KEYS] = {};
                residual[k] = splat<T>(1);
                const V size = dot(scratch.jacobian, scratch.jacobian, d_ * n_);
                weakness[c] += scratch.step.effort(scratch.jacobian, residual, least_damping(size));
            }
            weakness[c] = first_lanes<T>(count) ? min(weakness[c], splat<T>(infinity)) : splat<T>(infinity);
            for (size_t lane = 0; lane < count; ++lane)
                strength += 1 / __builtin_sqrt(weakness[c][lane]) / spec.n_seeds;
            handicaps_[c] =
                dot(scratch.points[place], scratch.points[place], n_) * T(tuning::far_seed * tuning::far_seed);
        }
        const double weight = tuning::weak_seed * strength;
        for (size_t c = 0; !shape && c < n_columns_; ++c)
            handicaps_[c] =
                fma(weakness[c], splat(T(weight * weight)), handicaps_[c]) * T(spec.deviation * spec.deviation);
    }

    // A seed counts by the mean squared length, in the data's covariance, of the steps from it to all of a cell.
    void rate_along_data(size_t c, size_t count, const V *seeds, Scratch &scratch) const {
        ShapedBasis<T> &shaped = *scratch.shaped;
        shaped.step.use_patches(load_lanes(&shape->patch_of[c * lanes<T>], count));
        shaped.step.begin_at(seeds, low.begin(), high.begin());
        shaped.find(scratch.jacobian, scratch.basis);
        const V remoteness = load_lanes(&shape->remoteness[c * lanes<T>], count);
        V squares = remoteness * remoteness;
        Mask<T> steers = first_lanes<T>(count);
        for (size_t k = 0; k < d_; ++k) {
            for (size_t l = 0; l < d_; ++l) metrics_[(c * d_ + k) * d_ + l] = shaped.product(k, l);
            squares += shaped.product(k, k) / 3;
            steers &= dot(scratch.jacobian + k * n_, scratch.basis + k * n_, n_) > T(0.5);
        }
        handicaps_[c] = steers ? squares : splat<T>(infinity);
    }

    const size_t n_, d_, n_columns_;
    const Array<T> seeds_;
    const Array<V> keys_, handicaps_;  // the handicaps count as squared distances
    const Array<V> metrics_;           // with a shape: of distances in the keys
};

}  // namespace fastinv::FASTINV_ISA
