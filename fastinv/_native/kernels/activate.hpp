// Activations applied to one column, in place.
#pragma once

#include "activations.hpp"

namespace fastinv::FASTINV_ISA {

template <class T> void activate(const fastinv_activation &activation, Vec<T> *values, size_t width);

// For softmax, the slopes are the values: the diagonal part of its Jacobian.
template <class T> void activate(const fastinv_activation &activation, Vec<T> *values, size_t width, Vec<T> *slopes);

// Returns the lanes whose values all lay in the range, or within `slack` of a closed one; the others hold anything.
// Meanwhile fetches as many vectors from `needed_soon`: this loop has the spare time to wait for memory.
template <class T>
Mask<T> deactivate(const fastinv_activation &activation, Vec<T> *values, size_t width, T slack = 0,
                   const T *needed_soon = nullptr);

}  // namespace fastinv::FASTINV_ISA
