// The stages' constructors, as core.h describes them.
#pragma once

#include "../interface.hpp"

namespace fastinv::FASTINV_ISA {

fastinv_stage *make_closed_form(const fastinv_goal &, size_t n_steps, const fastinv_inverse_step *);
fastinv_stage *make_screen(const fastinv_goal &, bool after_closed_form);
fastinv_stage *make_repair(const fastinv_goal &, size_t n_layers, const fastinv_layer *, size_t n_steps,
                           const fastinv_inverse_step *);
fastinv_stage *make_guesser(const fastinv_goal &, const fastinv_model &, const fastinv_atlas &, fastinv_interrupt *);
fastinv_stage *make_solver(const fastinv_goal &, const fastinv_model &);
fastinv_stage *make_shaped_solver(const fastinv_goal &, const fastinv_model &, const fastinv_data_shape &,
                                  fastinv_interrupt *);
fastinv_stage *make_descent(const fastinv_goal &, const fastinv_model &, const fastinv_cost &);
fastinv_stage *make_fitter(const fastinv_goal &, const fastinv_model &, const fastinv_fit_spec &);
fastinv_stage *make_prover(const fastinv_goal &, const fastinv_network_spec &, const fastinv_prover_spec &);

}  // namespace fastinv::FASTINV_ISA
