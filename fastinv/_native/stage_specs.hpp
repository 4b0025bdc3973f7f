// What each kind of stage is made from.
//
// A new stage needs a spec here, its name in `StageMakers`, and its own `make_stage` (see stages/makers.hpp).
// A spec may come from a file, so its `suits` in plan/factory.hpp checks it before the stage trusts it.
#pragma once

#include "core.h"

namespace fastinv {

// The first step takes targets in the network's units; the last gives x in the user's.
struct ClosedFormSpec {
    size_t n_steps;
    const fastinv_inverse_step *steps;
};

// Marks invalid rows and opens the others, except those that a closed form before it answered. After an interrupt, it
// also has each open row's x0 judged.
struct ScreenSpec {
    bool after_closed_form;
};

// `layers` are the network's from the second on, rewritten so that each takes tanh of its input.
// `steps` lead from the input of the first of them to x.
struct RepairSpec {
    size_t n_layers;
    const fastinv_layer *layers;
    size_t n_steps;
    const fastinv_inverse_step *steps;
};

// Solves some of the open rows from a cache of local inverses. It is for point targets in the goal's box.
// After an interrupt, the stage is of no use.
struct FirstGuessSpec {
    const fastinv_model &model;
    const fastinv_inverse_grid &grid;
    fastinv_interrupt *interrupt;
};

struct SolverSpec {
    const fastinv_model &model;
};

// Solves some of the open rows near the data. Its search starts from x0 or from the nearest, and an attempt may travel
// as far as `within`. After an interrupt, the stage is of no use.
struct ShapedSolverSpec {
    const fastinv_model &model;
    const fastinv_data_shape &shape;
    fastinv_interrupt *interrupt;
};

// Lowers the cost of the solved rows. The model is float64.
struct DescentSpec {
    const fastinv_model &model;
    const fastinv_cost &cost;
};

// Searches by gradients: for roots and closest points, or with a cost as the descent does, or with a search's `steps`
// by diving. The models are packed for that, in float32 and in float64. After an interrupt, the stage is of no use.
struct GradientSpec {
    const fastinv_model &model;
    const fastinv_model *fine_model;  // may be null without a cost
    const fastinv_cost *cost;
    size_t most_preconditioned;  // inputs
    fastinv_interrupt *interrupt;
};

// Fits every row from its x0, whatever its status. The model is float64, and compares outputs after their activation.
struct FitterSpec {
    const fastinv_model &model;
    fastinv_fit_spec noise;
};

// Gives the search's attempts for each row: their ends in `x`, and their costs, or NaN, in `distance`. `residual` gets
// each row's rounding, as a length of its residuals. The model is float32. After an interrupt, the stage is of no use.
struct ExplorerSpec : FitterSpec {
    bool by_gradients;  // for which the model is then packed
    bool is_projected;  // the model's outputs and the targets are the leading principal components of the goal's
    size_t n_points;
    const double *points;  // (n_points, n_inputs): standardised draws from the prior
    fastinv_interrupt *interrupt;
};

// At each row's x0 and its shared errors, fills (n_inputs + 1, n_shared) values of `coupling`, on standardised inputs.
// The line of a shared input holds the curvature of half the cost, and the last line its slope. The line of any other
// input holds how far it falls as each shared one rises.
struct CouplingSpec : FitterSpec {};

// Its rows are groups, and its inputs the shared ones alone. `coupling` holds their (n_shared + 1, n_shared) sums, and
// `residual` the damping. It steps from x0 to `x`, and gives the gain that it predicts in `distance`, and the
// standardised `covariance`.
struct SharedStepSpec : FitterSpec {};

// Takes one row, and works in the model's dtype.
struct SamplerSpec : FitterSpec {};

// `network` is the goal's, or one that allows more. Its scalings are not read.
struct ProverSpec {
    const fastinv_network_spec &network;
    fastinv_prover_spec scales;
};

// Proves open rows unreachable by a tree of boxes that they share, if few of their inputs are free. A row may test
// `proof_budget` boxes.
struct BoxTreeSpec : ProverSpec {};

// A controller is no stage, since its rows are whole horizons; stages/control/problem.hpp explains a step's values.
// It borrows all of this.
struct ControllerSpec {
    const fastinv_network *judge, *slopes;  // float64 values and Jacobians
    size_t horizon, n_states, n_controls, n_known, n_extras, n_tracked, max_iter;
    bool gives_change, has_kinks;
    const size_t *controls, *known;  // among the network's inputs
    const size_t *extras;            // among its outputs
    const size_t *tracked;           // among the values
    const double *scales, *weights, *last_weights;
    const double *resting;  // the controls to start from, with nothing better
    const double *low, *high;
    size_t ends_stride;  // 0 if all steps have the same
};

// An instruction path has one constructor for each kind of spec.
template <class Spec> struct StageMaker {
    fastinv_stage *(*make)(const fastinv_goal &, const Spec &);
};
template <class... Specs> struct MakersOf : StageMaker<Specs>... {};
using StageMakers = MakersOf<ClosedFormSpec, ScreenSpec, RepairSpec, FirstGuessSpec, SolverSpec, ShapedSolverSpec,
                             DescentSpec, GradientSpec, FitterSpec, ExplorerSpec, CouplingSpec, SharedStepSpec,
                             SamplerSpec, ProverSpec, BoxTreeSpec>;

}  // namespace fastinv
