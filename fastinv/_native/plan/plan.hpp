// Everything that the driver needs for one network, box, dtype and set of options.
//
// A part is built from its section when a row first needs it, so a call pays only for the planning that it uses. What
// is built never depends on the rows. Each function gives NULL if its source could not supply a section.
#pragma once

#include "extremes.hpp"
#include "fit_parts.hpp"
#include "lazy.hpp"
#include "parts.hpp"

namespace fastinv {

// For roots, in the plan's dtype. For closest points, in float64; or roughly, in float32. And for both by gradients.
enum SolverKind { root_solver, closest_solver, rough_solver, root_by_gradients, closest_by_gradients };

class Plan {
  public:
    // `judge` gives float64 values, and must outlive the plan.
    Plan(const fastinv_network &judge, TaggedFields settings);

    const fastinv_stage *screen(bool after_closed_form) const { return screens_[after_closed_form].get(); }
    const Shortcut *shortcut(Source &source) const { return shortcut_.construct(source, Section::shortcut, 0); }
    const fastinv_stage *closed_form(Source &source) const;
    const fastinv_stage *repair(Source &source) const;
    const fastinv_stage *first_guess(Source &source) const;
    const fastinv_stage *solver(Source &source, SolverKind kind) const;
    const Shape *shape(Source &source) const { return shape_.construct(source, Section::shape, 0, settings); }
    // These two are for a shape that has points. The first is NULL unless its answers lie near the data.
    const fastinv_stage *shaped_closed_form(Source &source) const;
    const fastinv_stage *shaped_solver(Source &source) const;
    const fastinv_stage *prover(Source &source) const;
    // Only if the settings allow it.
    const fastinv_stage *box_tree(Source &source) const;
    // From which on cheap proofs rule out most targets that were made to lie out of reach. It may be infinite.
    const double *provable_distance(Source &source) const;
    const Boundary *boundary(Source &source) const {
        return boundary_.construct(source, Section::boundary, 0, settings);
    }
    const fastinv_table *table(Source &source, size_t index) const {
        return build_table(tables_[index], source, index);
    }
    // The small table, or a copy without Jacobians that is quicker to build.
    const fastinv_table *any_small_table(Source &source) const;
    // Whether the early attempts often fail on the network's own outputs.
    const bool *is_hard(Source &source) const;
    // Well past the distance at which the easy attempts leave any reachable target.
    const double *restart_threshold(Source &source) const;
    // The judge's Jacobians.
    const fastinv_network *slopes(Source &source) const;
    const Extremes *extremes(Source &source) const {
        return extremes_.construct(source, Section::extremes, 0, settings);
    }
    const Margin *margin(Source &source) const { return margin_.construct(source, Section::margin, 0, settings.m); }
    const Pricing *pricing(Source &source) const;
    const Pricing *built_pricing() const { return pricing_.built(); }
    // At least `count`. With `are_cheap`, the first ones also cost little.
    const SpreadStarts *starts(Source &source, size_t count, bool are_cheap) const;
    const Noise *noise(Source &source) const;
    const Projection *projection(Source &source) const {
        return projection_.construct(source, Section::projection, 0, settings, judge.isa);
    }
    // On the outputs, or on a projection that has any.
    const fastinv_stage *explorer(Source &source, const Projection *projection) const;
    const fastinv_stage *sampler(Source &source, fastinv_dtype dtype) const;
    // Of a fit, by default.
    const size_t *fit_starts(Source &source) const;
    const TrainingSample *sample(Source &source) const {
        return sample_.construct(source, Section::sample, 0, settings);
    }

    const fastinv_network &judge;
    const Settings settings;

  private:
    const fastinv_model *model(Source &source, ModelKind kind, fastinv_dtype dtype) const;
    OwnedStage gradient_solver(Source &source, bool comes_closest) const;
    const fastinv_table *build_table(const Lazy<fastinv_table> &part, Source &source, size_t index) const;

    fastinv_goal goal_{};
    // Whatever borrows comes after what it borrows from, and so is freed first.
    Lazy<fastinv_network> standard_networks_[2], slopes_;
    Lazy<OwnedModel> models_[3][2];
    Lazy<fastinv_table> tables_[2], bare_table_;
    OwnedStage screens_[2];
    Lazy<fastinv_stage> closed_form_, solvers_[5], shaped_solver_, prover_, box_tree_;
    Lazy<Boundary> boundary_;
    Lazy<Shape> shape_;
    Lazy<Shortcut> shortcut_;
    Lazy<OwnedStage> repair_, first_guess_, shaped_closed_form_;  // empty for a network that they do not suit
    Lazy<bool> is_hard_;
    Lazy<double> restart_threshold_, provable_distance_;
    Lazy<Extremes> extremes_;
    Lazy<Margin> margin_;
    Lazy<Pricing> pricing_;
    Lazy<SpreadStarts> starts_[2 * SpreadStarts::n_sizes];
    Lazy<Noise> noise_;
    Lazy<Projection> projection_;
    Lazy<fastinv_stage> explorers_[2], samplers_[2];
    Lazy<size_t> fit_starts_;
    Lazy<TrainingSample> sample_;
};

}  // namespace fastinv
