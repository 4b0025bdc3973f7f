// The closed form: inverse activations and pseudo-inverses, layer by layer, a tile at a time.
#pragma once

#include "../interface.hpp"

namespace fastinv::FASTINV_ISA {

fastinv_stage *make_closed_form(const fastinv_goal &goal, size_t n_steps, const fastinv_inverse_step *steps);

}  // namespace fastinv::FASTINV_ISA
