// The inverse of a model's mean Gauss-Newton curvature, from gradients alone.
//
// For random signs z and the weighted Jacobian J, g = J'z has the mean outer product J'J. So the sum of g g' over
// points near the centre estimates the mean of J'J there. Much of a trained network's ill conditioning lies in its
// weights, and is the same at every point. The preconditioner is the inverse of that sum plus a ridge.
#pragma once

#include "../linalg/cholesky.hpp"
#include "gradient_evaluator.hpp"
#include "starts.hpp"

namespace fastinv::FASTINV_ISA {

class Preconditioner {
  public:
    // With more inputs than values it would steer the answer along directions that change nothing.
    static bool suits(const Model<float> &model, size_t most_inputs) {
        return model.n <= min(model.m, most_inputs) && model.n * model.n <= model.body.n_products;
    }

    // Of n by n entries; or of none, after an interrupt or for a network with no slopes. The box is the user's.
    static Array<double> find(const Model<float> &model, const double *low, const double *high,
                              fastinv_interrupt *interrupt) {
        const Array<char> memory(Arena::size_of<Preconditioner>(model));
        Arena arena(memory.begin(), interrupt);
        Preconditioner own(model, arena);
        return own.invert(own.sample(low, high));
    }

    Preconditioner(const Model<float> &model, Arena &arena)
        : model_(model),
          n_(model.n),
          n_samples_(max<size_t>(samples_per_input * n_, fewest_samples)),
          tile_(GradientEvaluator<float>::tile_rows(model)),
          evaluator_(model, tile_ / width, arena),
          points_(arena, tile_ / width, n_),
          gradients_(arena, n_samples_, n_),
          cholesky_(n_, arena),
          poll_(arena, SIZE_MAX) {}

  private:
    static constexpr size_t width = lanes<float>;
    // More samples save a few steps of every row, and delay the first. They lie within so many deviations.
    static constexpr size_t samples_per_input = 4, fewest_samples = 96;
    static constexpr double reach = 1;
    // Of the mean curvature. With less, the steps along weak directions outrun the linear model, and hit bounds.
    static constexpr double ridge = 0.1;

    // Returns the sum of the gradients' squares.
    double sample(const double *low, const double *high) {
        double squares = 0;
        for (size_t first = 0; first < n_samples_ && !poll_(model_.body.n_products); first += tile_) {
            const size_t count = min(tile_, n_samples_ - first);
            for (size_t k = 0; k < ceil_div(count, width) * width; ++k)
                for (size_t i = 0; i < n_; ++i)
                    points_[k / width][i][k % width] = clamp(float(reach * (2 * uniform(0, first + k, i) - 1)),
                                                             model_.standard(low[i], i), model_.standard(high[i], i));
            evaluator_.evaluate(points_, count, [&](size_t at, const Vec<float> *, Vec<float> *adjoints) {
                for (size_t o = 0; o < model_.m; ++o)
                    adjoints[o] = model_.weights[o] * fill_lanes<float>(width, [&](size_t lane) {
                                      return uniform(1, first + at + lane, o) < 0.5 ? -1 : 1;
                                  });
            });
            for (size_t k = 0; k < count; ++k) {
                gradients_.fill(first + k, [&, gradient = evaluator_.results[k / width] + model_.m](size_t i) {
                    const float slope = gradient[i][k % width];
                    return low[i] < high[i] && __builtin_isfinite(slope) ? slope : 0;
                });
                squares += inner(gradients_[first + k], gradients_[first + k], n_);
            }
        }
        return squares;
    }

    // Scaled so that a direction of mean curvature keeps about its length.
    Array<double> invert(double squares) {
        if (poll_.has_happened() || !(squares > 0)) return {};
        const double mean = squares / double(n_);
        cholesky_.factor(gradients_, n_samples_, [&](size_t) { return ridge * mean; }, poll_);
        Array<double> inverse(n_ * n_);
        for (size_t i = 0; i < n_; ++i) {
            if (poll_(n_ * n_) || poll_.has_happened()) return {};
            inverse[i * n_ + i] = mean;
            cholesky_.solve(&inverse[i * n_]);
        }
        return inverse;
    }

    const Model<float> &model_;
    const size_t n_, n_samples_, tile_;
    GradientEvaluator<float> evaluator_;
    const Columns<float> points_;
    const LaneMatrix gradients_;
    Cholesky cholesky_;
    const Poll poll_;
};

}  // namespace fastinv::FASTINV_ISA
