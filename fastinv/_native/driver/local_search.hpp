// One local search for each row of a problem whose boxes are built. It finds an inverse, lowers its cost, and works
// that cost out.
#pragma once

#include "backoff.hpp"
#include "orthants.hpp"
#include "presolver.hpp"
#include "shared_proofs.hpp"

namespace fastinv {

class LocalSearch : Part {
  public:
    enum class How { exploring, whole, from_x0, early, early_exploring, early_or_closest, closest_from_x0 };

    LocalSearch(Call &call, size_t capacity, Arena &arena);

    void find(const Problem &problem, How how, const Answers &answers) const;
    // Moves each answer to near a point on the steps, and leaves its verdict as it was.
    void dive(const Problem &problem, const Answers &answers) const;
    // What its stages take.
    size_t stage_bytes() const;

  private:
    // Takes no heed of an input error.
    void find_exact(const Problem &problem, How how, const Answers &answers) const;
    void hold_back(const Shape &shape, size_t n_rows, const Answers &answers) const;
    void price(const Problem &problem, const Pricing &pricing, const Answers &answers) const;
    void price_by_caller(size_t n_rows, const Answers &answers) const;
    double distance(const Pricing &pricing, double *x, const double *near) const;

    const size_t capacity_;
    const Objective objective_;  // of any row that has one
    const SharedProofs shared_proofs_;
    double *const points_, *const results_;
    std::optional<Presolver> presolver_;
    std::optional<Orthants> orthants_;
    mutable std::optional<Backoff> backoff_;
};

}  // namespace fastinv
