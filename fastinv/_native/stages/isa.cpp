// This instruction path's entry in the dispatch table.
#include "../graph/network.hpp"
#include "../search/start_table.hpp"
#include "makers.hpp"

#define FASTINV_QUOTE(name) #name
#define FASTINV_NAME_OF(name) FASTINV_QUOTE(name)

namespace fastinv::FASTINV_ISA {
namespace {

const fastinv_activation_info *activation_at(size_t kind) {
    return kind < Functions::count ? Functions::infos[kind] : nullptr;
}

bool activation_shape(const fastinv_activation &activation, fastinv_shape &shape) {
    bool valid = false;
    Functions::visit(activation, [&](auto function) { valid = function.valid(); });
    shape = shape_of(activation);
    return valid;
}

template <class... Specs> constexpr MakersOf<Specs...> makers_of(MakersOf<Specs...>) {
    return {{make_stage<Specs>}...};
}

}  // namespace

const fastinv_isa isa = {FASTINV_NAME_OF(FASTINV_ISA),
                         activation_at,
                         activation_shape,
                         make_network,
                         make_table,
                         make_controller,
                         make_row_tree,
                         makers_of(StageMakers{})};

}  // namespace fastinv::FASTINV_ISA
