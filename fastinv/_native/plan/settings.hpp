// What a plan knows from the start: the options, and the conditions that all calls share.
#pragma once

#include "../interface.hpp"
#include "categories.hpp"
#include "safeguards.hpp"

namespace fastinv {

enum class Objective { none, distance, linear, extreme, callback };

// When the search for a root or a closest point forms them. Otherwise it goes by gradients.
enum class Jacobians { always, after_gradients, to_finish, never };

struct Settings {
    static constexpr size_t unset = SIZE_MAX;
    // So many numbers are each tried as a single change. Beyond that, their slopes pick the ones to try.
    static constexpr size_t most_scanned_inputs = 128;

    Settings(TaggedFields &tagged, const fastinv_network &judge);

    bool has_grid() const { return !numerators.empty(); }
    bool is_stepped(size_t i) const { return has_grid() && numerators[i] > 0; }
    bool has_gap() const { return gap >= 0; }
    bool is_discrete() const { return has_grid() || max_changes != unset; }
    bool has_categories() const { return !categories.inputs.empty(); }
    size_t n_levels(size_t i) const { return categories.n_levels(i); }
    bool is_categorical(size_t i) const { return n_levels(i); }
    bool allows(size_t i, double level) const { return categories.allows(i, level); }
    // Any other level is one away.
    double move(size_t i, double x, double near) const {
        return is_categorical(i) && std::abs(x - near) > 0 ? 1 : x - near;
    }
    // A cost that calls back is asked about whole batches, which an enumeration does not form.
    bool enumerates_changes() const { return max_changes <= 2 && objective != Objective::callback; }
    bool ranks_changes() const { return max_changes != unset && n > most_scanned_inputs; }
    // Whether layers around the search ask about many boxes of their own, which are not worth much each.
    bool has_choices() const { return has_categories() || max_changes != unset; }
    bool avoids_jacobians() const { return jacobians >= Jacobians::to_finish; }
    bool allows_box_tree() const;
    size_t n_free_inputs() const;
    size_t n_constraints() const { return least.size(); }
    size_t m_asked() const { return m - safeguards.hidden.size(); }
    size_t item_size() const { return dtype == FASTINV_FLOAT32 ? 4 : 8; }

    const size_t n, m;
    fastinv_dtype dtype;
    bool searches, verifies;
    uint32_t max_iter;
    size_t restarts, proof_budget, starts, max_changes;
    bool has_budget;  // from the user. Otherwise `proof_budget` is spent only where it pays.
    uint64_t seed;
    double time_limit;  // infinite for none
    double pass_work;   // of one row through the network
    Objective objective;
    double gap;  // NaN for none
    Jacobians jacobians;
    bool descends_by_gradients;  // on a cost, or in a fit's rough search
    bool dives;

    Values tol;                                // the outputs', then the constraints'
    Values tol_share, tol_origin, widest_tol;  // fastinv_growth
    Values low, high;                          // the box
    Values stated_low, stated_high;            // the ends that the user gave, if the others are the data's
    Values centre, scale;                      // of the standardised inputs
    Values matrix, least, most;                // the constraints
    Values sum_sizes;                          // of their terms, typically
    // Each step is a fraction, so that three steps of 0.1 are 0.3. An input with none has the numerator 0.
    Values numerators, denominators, steps;
    Categories categories;             // each has the step 1
    Values gains;                      // of a change from `near`
    bool is_l1;                        // the distance adds up the changes' sizes, and not their squares
    Values least_change, most_change;  // none, if there are no such limits
    std::vector<size_t> fixed_inputs;
    Values fixed;
    Safeguards safeguards;

  private:
    void read_options(TaggedFields &tagged);
    void read_conditions(TaggedFields &tagged);
};

}  // namespace fastinv
