// This instruction path's entry in the dispatch table.
#include "closed_form.hpp"
#include "network.hpp"

#define FASTINV_QUOTE(name) #name
#define FASTINV_NAME_OF(name) FASTINV_QUOTE(name)

namespace fastinv::FASTINV_ISA {
namespace {

const fastinv_activation_info *activation_at(size_t kind) { return kind < Activations::count ? Activations::infos[kind] : nullptr; }

bool activation_range(const fastinv_activation &activation, double &low, double &high) {
    bool valid = false;
    Activations::visit(activation, [&](auto function) { valid = function.valid(); });
    low = range_of(activation).low, high = range_of(activation).high;
    return valid;
}

}  // namespace

const fastinv_isa isa = {FASTINV_NAME_OF(FASTINV_ISA), activation_at, activation_range, make_network, make_closed_form};

}  // namespace fastinv::FASTINV_ISA
