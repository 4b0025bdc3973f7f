// A plan is made of sections, each a list of fields. fastinv/_planning/_planner.py writes them, in the same words.
#pragma once

#include <optional>

#include "fields.hpp"

namespace fastinv {

enum class Section {
    settings,
    network,
    shortcut,  // whether the closed form helps
    closed_form,
    repair,
    standard_network,
    model,
    table,
    difficulty,
    restart_threshold,
    prover,
    margin,
    cost,
    starts,
    noise,
    inverse_grid,
    sample,  // of stand-ins for the training rows
    extremes,
    shape,  // of the training data
    shaped_closed_form,
    boundary,     // of the outputs that are within reach
    proof_trial,  // how far out cheap proofs close
    projection,   // of a fit's outputs onto their leading principal components
    fit_trial,    // how many starts a fit needs
    count
};

// The indices of networks, models and tables.
enum NetworkKind { searched_network, asked_network };
enum ModelKind { root_model, closest_model, output_model };
enum TableKind { small_table, large_table, fit_table };

// Where sections come from: a file, or Python's planner while a call runs.
class Source {
  public:
    // Nothing, if the section cannot be had now. The fields last until the next is asked for.
    virtual std::optional<Fields> section(Section section, size_t index) = 0;
    virtual void fail(fastinv_error error) = 0;
    virtual fastinv_interrupt *interrupt() = 0;

  protected:
    ~Source() = default;
};

}  // namespace fastinv
