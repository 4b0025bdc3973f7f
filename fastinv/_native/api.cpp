// The functions of core.h, and what the classes of interface.hpp need to have compiled just once.
#include "plan/parts.hpp"
#include "prover.hpp"

fastinv_network::fastinv_network() = default;
fastinv_network::~fastinv_network() = default;
fastinv_stage::fastinv_stage() = default;
fastinv_stage::~fastinv_stage() = default;
bool fastinv_stage::copy_local_inverses(const fastinv_local_inverses &, fastinv_interrupt *) const { return false; }
fastinv_prover::fastinv_prover() = default;
fastinv_prover::~fastinv_prover() = default;
fastinv_controller::fastinv_controller() = default;
fastinv_controller::~fastinv_controller() = default;
fastinv_table::fastinv_table() = default;
fastinv_table::~fastinv_table() = default;
fastinv_row_tree::fastinv_row_tree() = default;
fastinv_row_tree::~fastinv_row_tree() = default;

namespace {

// The portable path, wherever it was built, so that a plan does not depend on the processor.
const fastinv_isa &narrowest_path() {
    size_t last = 0;
    while (fastinv_isa_at(last + 1)) ++last;
    return *fastinv_isa_at(last);
}

}  // namespace

const fastinv_activation_info *fastinv_activation_at(size_t kind) { return narrowest_path().activation_at(kind); }

bool fastinv_activation_shape(const fastinv_activation &activation, fastinv_shape &shape) {
    return fastinv_activation_at(activation.kind) && narrowest_path().activation_shape(activation, shape);
}

fastinv_error fastinv_network_read(const fastinv_isa *isa, size_t n_fields, const fastinv_field *fields,
                                   fastinv_dtype dtype, fastinv_quantity quantity, fastinv_network **network) {
    fastinv::Fields own(fields, n_fields);
    return fastinv::error_of([&] { *network = fastinv::read_network(own, isa, dtype, quantity).release(); });
}
