// Runs a request for fits whose rows share some inputs within their groups, by variable projection.
//
// With the shared inputs held, each row is a fit of its own. The sum of those fits' costs is a function of the shared
// inputs alone, and the rows' couplings add up to its slope and curvature. Levenberg-Marquardt minimises that function,
// so each step costs a local fit of every row. A descent starts from the optimum of one row by itself. A group gets
// several descents where a row gets several starts, and they may end at rivals.
#pragma once

#include "fitting.hpp"

namespace fastinv {

class GroupFitting : Part {
  public:
    GroupFitting(Call &call, Arena &arena);

    void run();
    size_t stage_bytes() const;

  private:
    static constexpr size_t most_descents = 8;

    // Of a group's rows at some shared inputs.
    struct Totals {
        double n_lost, score;  // the rows that have no fit there, and the score of the others
        Fits::Test test;
    };
    enum class Phase : uint8_t { rests, searches, steps, verifies };
    struct Descent {
        Totals totals;
        bool has_converged;
    };
    struct Group {
        size_t first, size;  // among the valid rows
        Phase phase;
        uint32_t n_steps, n_descents, best;
        bool is_verified;  // a search from all starts has found no row a better fit since the last step
        double damping, curvature, estimate, estimate_dof;
        Totals trial;
        Descent descents[most_descents];
    };

    void find_groups();
    void fit_groups();
    bool wants_descent(const Group &group, size_t number) const;
    void seed(size_t number);
    void descend(size_t number);
    void judge_trial(size_t g, size_t number);
    void plan_steps(size_t number);
    void choose_best(size_t g);
    void hand_in(const Problem &problem);
    void add_shared_errors(size_t g, size_t row) const;
    void add_rivals(size_t g, size_t row, size_t target) const;

    // Calls work(problem) on blocks of the rows that choose(group) picks, as a pair of places in the group. Each has
    // its group's box for the shared inputs.
    template <class Choose, class Work> void in_blocks(const Choose &choose, const Work &work);
    // Fits the rows at the trial values of the shared inputs, from `starts` if there are any, and finds their
    // couplings.
    void fit_rows(Problem &problem, const double *starts, bool is_local, bool ignores_bounds);
    void add_up(const Problem &problem);
    void solve_steps();

    size_t group_of(size_t row) const { return groups_of_[rows_.target(row)]; }
    double *x_of(size_t number, size_t target) const { return x_ + (number * call_.request.n_rows + target) * n_; }
    double *shared_of(size_t number, size_t g) const { return found_ + (number * n_groups_ + g) * s_; }
    double unit(const Totals &totals) const;

    const FitRows rows_;
    const std::vector<size_t> &shared_;
    const size_t s_, n_groups_;
    FitSearch search_;
    Group *const groups_;
    size_t *const valid_, *const groups_of_;
    uint32_t *const steps_;
    double *const x_, *const found_;  // for each descent and then the trial: of each row, and of each group
    double *const low_, *const high_, *const sums_, *const trial_sums_, *const covariance_, *const dampings_,
                                                                                                *const gains_;
    // Of a block.
    double *const row_low_, *const row_high_, *const held_low_, *const held_high_, *const starts_, *const shares_;
    double *const errors_, *const weights_, *const coupling_;
    const Fits rival_;
    Problem held_{};
    bool is_scaled_ = true;
};

}  // namespace fastinv
