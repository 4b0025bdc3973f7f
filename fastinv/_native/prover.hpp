// The prover's boundary with the driver: a branch and bound on one row, which asks the driver for answers and threads.
#pragma once

#include "interface.hpp"

namespace fastinv {

// Up to so many boxes, each row is bisected in a lane of its own, which costs about as much as the easy attempts of the
// solver. With more, a row's boxes get optimised bounds and fill all lanes.
constexpr size_t quick_boxes = 32;
// The proof_budget of a row that is worth a proof by default. From here on a unit of it is a fixed amount of work, and
// below it shrinks towards one box.
constexpr double full_units = 1000;
// With up to so many inputs free, halving them proves nearly any miss. Each further one takes some ten times the boxes.
constexpr size_t few_free_inputs = 4;
// The branch and bound hands the solver so many starts at a time. More find answers sooner, and delay proofs.
constexpr size_t starts_from_boxes = 16;

}  // namespace fastinv

// A cost that can be bounded, in the user's units.
struct fastinv_cost_function {
    enum Kind { output, linear, euclidean, manhattan };

    Kind kind;
    size_t index;  // of the output, which counts times `sign`
    double sign;
    const double *weights;    // for each input: its price, or the gain of its change from `near`
    const double *near;       // for a distance
    const double *whitening;  // (n_inputs, n_inputs) with orthogonal rows, or NULL; it takes the weighted changes
};

// Each thread of a search has its own workspace and interrupt.
using fastinv_task_body = void (*)(void *context, size_t task, void *workspace, fastinv_interrupt *interrupt);

// What one run of the branch and bound is asked, and what it finds.
struct fastinv_tree_search {
    size_t budget;        // of boxes
    bool may_give_up;     // sooner, if its pace shows that the budget cannot suffice
    const double *steps;  // for each input, or NULL; 0 where there is none
    // For each input, or NULL. A category has a step of 1 and no scaling, and any change of it counts as 1.
    const uint8_t *is_categorical;
    // A category's first allowed level from `position` on, going up (1) or down (-1); past its levels if there is none.
    double (*next_level)(const fastinv_tree_search *self, size_t input, double position, int way);

    // With no cost, it only looks for an answer or a proof that there is none.
    const fastinv_cost_function *function;
    double gap;
    double enough;  // it ends once the bound is this high

    // Both may be NULL. The first searches from some points, sets `cost` if it finds a better answer, and returns
    // whether to go on. With `has_answer`, the first point is believed to be one.
    bool (*solve_from)(fastinv_tree_search *self, size_t n_points, const double *points, bool has_answer);
    // Runs every task once. `workspace` is that of the calling thread, and has `size` bytes.
    void (*spread)(fastinv_tree_search *self, size_t n_tasks, fastinv_task_body body, void *context, void *workspace,
                   size_t size);

    double cost;  // of the best answer so far, or infinity

    // No answer costs less than `bound`, which is infinite if there is none. `is_closed` if no box is left.
    double bound;
    bool is_closed;
    size_t n_boxes;
};

struct fastinv_prover : fastinv_stage {
    ~fastinv_prover() override;

    // Roughly, in operations on vectors.
    virtual double work_per_box() const = 0;
    virtual size_t search_size(size_t budget, bool has_cost) const = 0;
    // It changes nothing in the batch but its proof.
    virtual void search(const fastinv_batch &batch, size_t row, fastinv_tree_search &tree, void *workspace) const = 0;

  protected:
    fastinv_prover();
};
