// Which stages a batch goes through, in what order, and where each of the solver's attempts starts.
#pragma once

#include "reach.hpp"

namespace fastinv {

class Schedule {
  public:
    Schedule(Call &call, const fastinv_batch &batch) : call_(call), plan_(call.plan), batch_(batch) {}

    // All that the call's effort allows. Returns whether that was everything.
    bool whole(const Reach &reach);
    // For `Reach`: a short search, the proof and a long search; and only the closest point.
    void decide();
    void closest_point();
    // One attempt, for when another answer is at hand or others will follow.
    void from_x0();
    // Only the attempt with which `whole` would begin, for rows that have an x0.
    void warm_start();
    // The few attempts that solve nearly every row, and no proof.
    void early(bool comes_closest);
    void errand(fastinv_errand errand, const Reach &reach);

    // The data's shape, if it steers this batch. It does so on a path too, whose cost the user did not ask for.
    const Shape *steering_shape() const;

    static bool uses_closed_form(Call &call);
    // The most that any of these stages takes, for the largest batch of its kind.
    static size_t workspace_size(Call &call, fastinv_batch batch);

  private:
    bool has_rows(fastinv_status status = FASTINV_APPROXIMATE) const;
    void directly();
    bool closed_form(const fastinv_stage *stage, bool is_unchecked);
    void only_closed_form(bool is_unchecked);
    void screen(bool after_closed_form) { call_.run(plan_.screen(after_closed_form), batch_); }
    void repair();
    void guess();
    void prove(size_t budget);

    // These solve rows that have no cost near the data, and leave the others as they were.
    // Returns whether it was tried.
    bool along_data_from_x0(bool is_users);
    void along_data(bool x0_is_users);
    void solve_along_data(const fastinv_search &search);

    // The attempts return how many have been made in all.
    uint32_t first_attempt();
    uint32_t early_attempts(uint32_t made);
    uint32_t later_attempts(uint32_t made, uint32_t wanted, double within = infinity);
    void attempt_from_x0();
    void attempt_from_nearest(uint32_t made);
    void finish_near_misses(uint32_t made);
    void come_closest(fastinv_start start, uint32_t made, double within = infinity, uint32_t patience = 5);
    void come_closest_from_anywhere(uint32_t made);
    void descend_from_random(uint32_t n_attempts, uint32_t quorum);

    uint32_t allowed_attempts() const;
    uint32_t most_attempts() const;
    uint32_t steps_of(uint32_t attempts) const;
    fastinv_search search_from(fastinv_start start) const;
    void solve(const fastinv_search &search);

    Call &call_;
    const Plan &plan_;
    fastinv_batch batch_;
};

}  // namespace fastinv
