// Multiple shooting by sequential quadratic programming.
//
// Each iteration solves the linearised problem, and goes as far toward its solution as lowers the merit. A plan is made
// from that solution by a roll-out with the recursion's feedback gains. They keep an unstable plant on the trajectory,
// which its controls alone would not.
#pragma once

#include "best_plan.hpp"
#include "merit.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class Shooting {
  public:
    Shooting(const Design &design, Arena &arena)
        : problem(design, arena),
          path(design, arena),
          dynamics(problem, arena),
          best(problem, dynamics, arena),
          design_(design),
          trial_(design, arena),
          direction_(problem, path, arena),
          program_(direction_.program),
          merit_(direction_, arena),
          last_plan_(arena, design.horizon, design.n_values) {}

    // From the states and controls in `path`. Returns the lanes whose best plan is a local minimum.
    Which<V> search(Which<V> open, const Interrupt &is_late) {
        open &= is_finite(dynamics.linearise(path));
        begin(open);
        const Which<V> begun = open;
        Which<V> has_converged{};
        for (size_t iteration = 1; any(open); ++iteration) {
            direction_.find(open);
            steps += open ? all<V>(1) : V{};
            aim_.take(open, direction_.predicted);
            leeway_ = open ? 10.0 * direction_.accuracy + Problem<V>::margin * slope_ : leeway_;
            const Which<V> seems_done = open & is_stationary();
            if (any(seems_done)) {
                has_converged |= seems_done & is_as_aimed(make_plan(seems_done), leeway_);
                open &= !has_converged;
            }
            const bool is_last = iteration == design_.spec.max_iter;
            if (any(open) && (is_last || is_late())) {
                (is_last ? is_out_of_steps : was_late) |= open;
                make_plan(open);
                break;
            }
            if (any(open)) open = search_line(open);
        }
        restore(begun & (aim_.violation == 0.0), is_late);
        // A plan from along the way may be better by far, and nothing is known of its surroundings.
        has_converged &= is_as_aimed(best.score, 3.0 * leeway_) & (best.score.cost >= aim_.cost - 10.0 * leeway_);
        return has_converged & (best.keeps_limits() | (aim_.violation > 0.0));
    }

    // Of an excess of one scale. A higher one would cost the recursion digits, and a lower one trade limits for cost.
    V price() const { return 1e5 * max(slope_, all<V>(design_.unit)); }

    Problem<V> problem;
    Trajectory<V> path;
    Dynamics<V> dynamics;
    BestPlan<V> best;
    V steps{};
    Which<V> was_late{}, is_out_of_steps{};

  private:
    // In units of cost and scale. The least keeps a control that nothing depends on where it is.
    static constexpr double least_damping = 1e-10, most_damping = 1e6;
    // A step gains less than is left where the program's curvature is too large, down to about this share.
    static constexpr double least_trust = 0.01;

    void begin(Which<V> open) {
        problem.aim_inside(open, Problem<V>::margin);
        slope_ = open ? problem.typical_slope(problem.cost(path.values)) : slope_;
        program_.price = price();
        program_.damping = all<V>(least_damping);
        program_.cost_share = 1;
        // Only a step tells a saddle from a minimum. A piecewise linear network has none.
        trust_ = all<V>(design_.spec.has_kinks ? 1 : least_trust);
        last_violation_ = V{};
        has_failed_ = Which<V>{};
        guess_active_set(program_);
        direction_.curvature.forget();
        merit_.forget();
    }

    // Damping hides what is left to gain, so a direction that it dominates must gain far less. At kinks it stands for
    // their curvature, and hides nothing.
    Which<V> is_stationary() const {
        const V least = design_.spec.has_kinks ? trust_ : all<V>(square(least_trust));
        const V trust = direction_.damped > 0.5 * direction_.whole_curvature ? least : trust_;
        return (direction_.gain <= trust * direction_.accuracy) &
               (direction_.infeasibility <= 10 * sqrt(direction_.tolerance));
    }

    Which<V> is_as_aimed(const Score<V> &found, V leeway) const {
        const double slack = 10 * sqrt(direction_.tolerance);
        return (found.cost <= aim_.cost + leeway) & (found.violation <= 1.001 * aim_.violation + slack);
    }

    // Into the trial: goes a share of the way, and follows that trajectory by feedback.
    Score<V> roll_out(Which<V> chosen, V share) {
        const Steps<V> &change = program_.riccati.change, &gain = program_.riccati.gain;
        return best.try_plan(chosen, trial_, program_.price, [&](size_t k) {
            for (size_t j = 0, n = design_.n; j < design_.n_controls; ++j) {
                V wanted = path.values[k][design_.n_states + j] + share * change[k][design_.n_states + j];
                for (size_t i = 0; k && i < n; ++i)
                    wanted += gain[k][j * n + i] *
                              (trial_.values[k - 1][i] - path.values[k - 1][i] - share * change[k - 1][i]);
                problem.set_control(trial_.values, k, j, wanted);
            }
        });
    }

    Score<V> make_plan(Which<V> chosen) {
        const Score<V> found = roll_out(chosen, all<V>(1));
        last_violation_ = chosen ? found.violation : last_violation_;
        last_plan_.take(chosen, trial_.values);
        return found;
    }

    // Into the trial, along a straight line. Returns its merit.
    V step_to(V share) {
        const Steps<V> &change = program_.riccati.change;
        for (size_t k = 0; k < design_.horizon; ++k) {
            for (size_t i = 0; i < design_.n; ++i) trial_.values[k][i] = path.values[k][i] + share * change[k][i];
            for (size_t j = 0; j < design_.n_controls; ++j)
                problem.set_control(trial_.values, k, j, trial_.values[k][design_.n_states + j]);
        }
        const V poison = dynamics.linearise(trial_);
        return merit_.of(trial_) + poison;
    }

    // Backtracks until Armijo's condition holds. Returns the lanes that may go on.
    Which<V> search_line(Which<V> open) {
        constexpr size_t most_trials = 12;
        constexpr double sufficient = 0.1, rounding = 1e-13;
        direction_.curvature.read_multipliers();
        merit_.update();
        const V merit = merit_.of(path, direction_.cost), fall = max(merit - merit_.predicted(), V{});
        V share = all<V>(1);
        Which<V> trying = open;
        const auto take = [&](Which<V> chosen) {
            path.take(chosen, trial_);
            trying &= !chosen;
        };
        for (size_t trial = 0; trial < most_trials && any(trying); ++trial) {
            const V reached = step_to(share), enough = merit - sufficient * share * fall + rounding * merit;
            const V ratio = direction_.curvature.learn(trying & is_finite(reached), trial_,
                                                       square(share) * direction_.whole_curvature,
                                                       square(share) * direction_.damped);
            trust_ = trying ? (ratio > least_trust ? min(ratio, all<V>(1)) : all<V>(least_trust)) : trust_;
            take(trying & (reached <= enough));
            if (!any(trying)) break;
            // A good step may open more gaps than it gains (the Maratos effect). Its roll-out has none.
            roll_out(trying, share);
            const Which<V> is_better = trying & (merit_.of(trial_) <= enough);
            if (any(is_better)) take(is_better & is_finite(dynamics.linearise(trial_)));
            const V lowest = 0.5 * share * fall / (reached - merit + share * fall);
            share = trying ? share * (lowest > 0.1 ? min(lowest, all<V>(0.5)) : all<V>(0.1)) : share;
        }
        // The trials have taught some curvature, so one failure does not end the search.
        const Which<V> is_stalled = trying & has_failed_;
        has_failed_ = trying;
        adapt_damping(open, trying ? all<V>(0.1) : share);
        return open & (!is_stalled);
    }

    // A short step adds some of the damping that would have given it. The learnt curvature does the rest.
    void adapt_damping(Which<V> chosen, V share) {
        const V needed = (1.0 / share - 1.0) * direction_.whole_curvature / (design_.unit * direction_.squared_length);
        const V damping =
            share == 1.0 ? 0.2 * program_.damping : program_.damping + (is_finite(needed) ? 0.3 * needed : V{});
        program_.damping = chosen ? clip(damping, all<V>(least_damping), all<V>(most_damping)) : program_.damping;
    }

    // Where the last plan breaks limits only by what the linearisation left out, takes the least change that mends
    // them. Each round aims further inside.
    void restore(Which<V> open, const Interrupt &is_late) {
        constexpr size_t most_rounds = 6;
        double margin = Problem<V>::margin;
        program_.cost_share = 0;
        for (size_t round = 0; round < most_rounds && any(open &= last_violation_ > 0.0); ++round, margin *= 4) {
            if (is_late()) {
                was_late |= open;
                return;
            }
            path.values.take(open, last_plan_);
            open &= is_finite(dynamics.linearise(path));
            problem.aim_inside(open, margin);
            direction_.find(open);
            make_plan(open);
        }
    }

    const Design &design_;
    Trajectory<V> trial_;
    Direction<V> direction_;
    Program<V> &program_;
    Merit<V> merit_;
    Steps<V> last_plan_;
    Score<V> aim_{};      // what the last direction predicted
    V leeway_{};          // by which a plan's cost may differ from that
    V last_violation_{};  // of `last_plan_`
    V slope_{}, trust_{};
    Which<V> has_failed_{};  // the last line search
};

}  // namespace fastinv::FASTINV_ISA::control
