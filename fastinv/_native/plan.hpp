// A plan: stages, and the orders in which to run them.
#pragma once

#include <memory>
#include <vector>

#include "interface.hpp"

struct fastinv_plan {
    // The orders for fastinv_invert are numbered has_x0 + 2 * has_bounds.
    enum { unchecked_closed_form = 4, checked_closed_form = 5, n_orders = 6 };

    // Whatever borrows comes after what it borrows from, and so is freed first.
    std::unique_ptr<fastinv_network> judge, forward, models[2];
    std::vector<std::unique_ptr<fastinv_table>> tables;
    std::vector<std::unique_ptr<fastinv_stage>> stages;
    std::vector<const fastinv_stage *> orders[n_orders];
    std::vector<double> tol;
    size_t stage_workspace_size = 0;
};
