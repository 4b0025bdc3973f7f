// Proves rows unreachable: it covers the inputs with boxes, and finds for each a direction along which everything
// within tol of the target lies beyond everything that the network gives.
//
// Rows are first bisected for a few boxes, many rows at once. Each that is left then gets a branch and bound, which
// also bounds costs.
#include "makers.hpp"
#include "proving/bisection.hpp"
#include "proving/branch_and_bound.hpp"

namespace fastinv::FASTINV_ISA::bounds {
namespace {

class Prover final : public fastinv_prover {
  public:
    Prover(const fastinv_goal &goal, const ProverSpec &spec) : plan_(goal, spec.network, spec.scales) {}

    size_t workspace_size(const fastinv_batch &batch) const override {
        const size_t budget = batch.proof_budget;
        return max(Arena::size_of<Bisection>(plan_, budget), budget > quick_boxes ? search_size(budget, false) : 0);
    }

    void run(const fastinv_batch &batch, void *workspace) const override {
        const Rows rows(plan_.goal, batch);
        Arena arena(workspace, batch.interrupt);
        Bisection(plan_, min(batch.proof_budget, quick_boxes), arena).prove(rows);
        for (size_t row = 0; batch.proof_budget > quick_boxes && row < batch.n_rows; ++row) {
            fastinv_tree_search tree{};
            tree.budget = batch.proof_budget;
            tree.may_give_up = true;
            tree.cost = tree.enough = infinity;
            if (rows.is_open(row) && !rows.interrupted()) search(batch, row, tree, workspace);
        }
    }

    double work_per_box() const override { return Bounder::work_per_box(plan_.graph); }

    size_t search_size(size_t budget, bool has_cost) const override {
        const fastinv_cost_function any{fastinv_cost_function::linear, 0, 1, nullptr, nullptr, nullptr};
        fastinv_tree_search tree{};
        tree.budget = budget;
        tree.function = has_cost ? &any : nullptr;
        return Arena::size_of<BranchAndBound>(plan_, tree);
    }

    void search(const fastinv_batch &batch, size_t row, fastinv_tree_search &tree, void *workspace) const override {
        Arena arena(workspace, batch.interrupt);
        BranchAndBound(plan_, tree, arena).search(Rows(plan_.goal, batch), row);
        if (tree.is_closed && !tree.function) conclude(batch, row);
    }

  private:
    const ProverPlan plan_;
};

}  // namespace
}  // namespace fastinv::FASTINV_ISA::bounds

namespace fastinv::FASTINV_ISA {

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const ProverSpec &spec) {
    return new bounds::Prover(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
