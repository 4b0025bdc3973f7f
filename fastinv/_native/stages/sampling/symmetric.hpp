// A small symmetric matrix in float64, or its Cholesky factor. Only the lower triangle is kept.
#pragma once

#include "../../simd/warp.hpp"

namespace fastinv::FASTINV_ISA {

struct Symmetric {
    Symmetric(size_t most, Arena &arena) : values(arena.take<Uniform<double>>(most * most)), stride(most) {}

    Uniform<double> *operator[](size_t i) const { return values + i * stride; }

    template <class ValueOf> void fill(size_t d, const ValueOf &value_of) const {
        for (size_t i = 0; i < d; ++i)
            for (size_t j = 0; j <= i; ++j) (*this)[i][j] = value_of(i, j);
    }

    FASTINV_CALLED void add_outer(size_t d, double weight, const Uniform<double> *a) const {
        for (size_t i = 0; i < d; ++i)
            for (size_t j = 0; j <= i; ++j) (*this)[i][j] += weight * a[i] * a[j];
    }

    // Cholesky's L, in place. A pivot keeps at least `ridge` of its diagonal entry, so the matrix may be singular.
    FASTINV_CALLED void factor(size_t d, double ridge) const {
        for (size_t i = 0; i < d; ++i)
            for (size_t j = 0; j <= i; ++j) {
                Uniform<double> *const row = (*this)[i];
                double left = row[j];
                for (size_t k = 0; k < j; ++k) left -= row[k] * (*this)[j][k];
                row[j] = j < i ? left / (*this)[j][j] : __builtin_sqrt(max(left, 0.0) + ridge * row[j] + 1e-60);
            }
    }

    // Of a factor, in place.
    FASTINV_CALLED void invert_factor(size_t d) const {
        for (size_t i = 0; i < d; ++i) {
            Uniform<double> *const row = (*this)[i];
            for (size_t j = 0; j < i; ++j) {
                double sum = 0;
                for (size_t k = j; k < i; ++k) sum -= row[k] * (*this)[k][j];
                row[j] = sum / row[i];
            }
            row[i] = 1 / row[i];
        }
    }

    // Of the symmetric matrix, in place.
    FASTINV_CALLED void invert(size_t d, double ridge) const {
        factor(d, ridge);
        invert_factor(d);
        fill(d, [&](size_t i, size_t j) {
            double sum = 0;
            for (size_t k = d; k-- > i;) sum += (*this)[k][i] * (*this)[k][j];
            return sum;
        });
    }

    double entry(size_t i, size_t j) const { return (*this)[max(i, j)][min(i, j)]; }

    Uniform<double> *const values;
    const size_t stride;
};

}  // namespace fastinv::FASTINV_ISA
