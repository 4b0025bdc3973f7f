// An opened plan file. fastinv/_planning/_export.py writes it, and docs/embedding.md gives the format.
#pragma once

#include "body.hpp"
#include "controller.hpp"
#include "plan.hpp"
#include "version_1.hpp"

struct fastinv_plan {
    enum Role { inverts, closed_form, fits, fits_whole_rows, controls, n_roles };

    // Whatever borrows comes after what it borrows from, and so is freed first.
    fastinv::OwnedNetwork judges[n_roles], forward;
    std::unique_ptr<fastinv::Plan> plans[n_roles];
    std::unique_ptr<fastinv::Version1> version_1;   // in place of the plans
    std::unique_ptr<fastinv::ControlPlan> control;  // likewise
    fastinv::Values tol;
    size_t workspace_size = 0;
};

namespace fastinv {

// These throw a fastinv_error, Malformed or std::bad_alloc.
std::unique_ptr<fastinv_plan> plan_from_bytes(const unsigned char *bytes, size_t size);
std::unique_ptr<fastinv_plan> plan_from_file(const char *path);

void read_version_1(Body body, const fastinv_isa *isa, fastinv_plan &plan);
void read_sections(Body body, size_t version, const fastinv_isa *isa, fastinv_plan &plan);
TaggedFields tag_version_2_settings(Fields fields);

}  // namespace fastinv
