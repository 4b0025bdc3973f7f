// The Riccati recursion, which solves a linear-quadratic problem in time that is linear in the horizon.
//
// The unknowns are the changes d of every step's values, which follow the linearised network and close its gaps. Each
// adds weight d^2 / 2 + slope d to the cost, and a step may add a curvature in its inputs w, which are the state that
// it starts from and its controls. A move's cost ties a step to the controls before it, so the recursion's own state s
// is the state together with those. The least cost of all later steps is then s'Ps / 2 + p's. Going backward, each step
// writes that in terms of its own w, and minimises over its controls, which gives them as offset + gain s.
#pragma once

#include "problem.hpp"

namespace fastinv::FASTINV_ISA::control {

template <class V> class Riccati {
  public:
    Riccati(const Design &design, Arena &arena)
        : weight(arena, design.horizon, design.n_values),
          slope(arena, design.horizon, design.n_values),
          curvature(arena, design.horizon, square(design.n)),
          change(arena, design.horizon, design.n_values),
          gain(arena, design.horizon, design.n_controls * design.n),
          design_(design),
          hessian_(arena, design.horizon, square(design.n)),
          gradient_(arena, design.horizon, design.n),
          factor_(arena, design.horizon, square(design.n_controls)),
          offset_(arena, design.horizon, design.n_controls),
          scratch_(arena.take<V>(2 * square(design.n))) {}

    // After the weights, the curvatures or the trajectory have changed.
    void factor(const Trajectory<V> &path) {
        with_sizes([&](auto sizes) { factor(sizes, path); });
    }

    // Fills `change`.
    void solve(const Trajectory<V> &path) {
        with_sizes([&](auto sizes) { solve(sizes, path); });
    }

    // The slope of the least cost by one of a step's outputs: its Lagrange multiplier.
    V multiplier(size_t step, size_t output) const {
        const size_t i = design_.value_of(output), n = design_.n;
        if (i >= n) return weight[step][i] * change[step][i] + slope[step][i];
        V sum = gradient_[step][i];
        for (size_t j = 0; j < n; ++j) sum += hessian_[step][i * n + j] * change[step][j];
        return sum;
    }

    const Steps<V> weight, slope, curvature, change, gain;
    bool has_curvature = false;  // if not, it is not read

  private:
    // The share of a diagonal entry that rounding makes uncertain. No pivot is smaller.
    static constexpr double rounding = 1e-15;

    // Loops of two or three turns take several times longer unless the compiler knows their lengths.
    template <size_t States, size_t Controls> struct Fixed {
        static constexpr size_t nx = States, nu = Controls, n = States + Controls;
    };
    struct Any {
        size_t nx, nu, n;
    };

    template <class Use> FASTINV_INLINE void with_sizes(const Use &use) const {
        const size_t nx = design_.n_states, nu = design_.n_controls;
        if (nu == 1 && nx == 1) return use(Fixed<1, 1>());
        if (nu == 1 && nx == 2) return use(Fixed<2, 1>());
        if (nu == 1 && nx == 3) return use(Fixed<3, 1>());
        if (nu == 1 && nx == 4) return use(Fixed<4, 1>());
        if (nu == 2 && nx == 2) return use(Fixed<2, 2>());
        if (nu == 2 && nx == 4) return use(Fixed<4, 2>());
        use(Any{nx, nu, nx + nu});
    }

    static FASTINV_INLINE void add(V factor, const V *__restrict source, size_t count, V *__restrict target) {
        for (size_t i = 0; i < count; ++i) target[i] = fma(factor, source[i], target[i]);
    }

    // The first `count` entries of base + the sum of factors[k * step] * row k; no base is zero. More may be written.
    template <class Sizes>
    static FASTINV_INLINE void combine(const Sizes sizes, const V *base, const V *factors, size_t step, const V *rows,
                                       size_t depth, size_t count, V *__restrict target) {
        const size_t n = sizes.n;
        if constexpr (states_in<V> == 1 && std::is_same_v<Sizes, Any>)
            if (constexpr size_t full = lanes<double>; n >= full) {
                // One state leaves the lanes free for a row's entries. The last vector overlaps the one before it.
                for (size_t first = 0; first < count; first += full) {
                    const size_t i = min(first, n - full);
                    Vec<double> sum = base ? load<double>(base + i) : Vec<double>{};
                    for (size_t k = 0; k < depth; ++k)
                        sum = fma(splat(factors[k * step]), load<double>(rows + k * n + i), sum);
                    store_lanes(target + i, sum, full);
                }
                return;
            }
        for (size_t i = 0; i < count; ++i) {
            V sum = base ? base[i] : V{};
            for (size_t k = 0; k < depth; ++k) sum = fma(factors[k * step], rows[k * n + i], sum);
            target[i] = sum;
        }
    }

    static FASTINV_INLINE V inner(const V *a, const V *b, size_t count) {
        V sum = a[0] * b[0];
        for (size_t i = 1; i < count; ++i) sum = fma(a[i], b[i], sum);
        return sum;
    }

    // Solves L D L' x = b in place, for `width` columns. The factor holds L below one over D.
    static FASTINV_INLINE void divide(const V *factor, size_t size, V *rows, size_t width) {
        for (size_t a = 1; a < size; ++a)
            for (size_t b = 0; b < a; ++b) add(-factor[a * size + b], rows + b * width, width, rows + a * width);
        for (size_t a = size; a-- > 0;) {
            for (size_t i = 0; i < width; ++i) rows[a * width + i] *= factor[a * size + a];
            for (size_t b = a + 1; b < size; ++b) add(-factor[b * size + a], rows + b * width, width, rows + a * width);
        }
    }

    template <class Sizes> __attribute__((noinline)) void factor(const Sizes sizes, const Trajectory<V> &path) {
        const size_t nx = sizes.nx, nu = sizes.nu, n = sizes.n, first_move = design_.first_move;
        V *__restrict const half = scratch_, *__restrict const H = scratch_ + n * n;
        for (size_t i = 0; i < n * n; ++i) hessian_[design_.horizon - 1][i] = V{};
        for (size_t k = design_.horizon; k-- > 0;) {
            const V *__restrict const J = path.jacobians[k], *__restrict const W = weight[k];
            V *__restrict const P = hessian_[k], *__restrict const L = factor_[k], *__restrict const K = gain[k];
            // The next s is G w, where G is the Jacobian above a copy of the controls. H is G'PG, up to its diagonal.
            for (size_t i = 0; i < n; ++i) P[i * n + i] += W[i];
            for (size_t a = 0; a < n; ++a) {
                combine(sizes, nullptr, P + a * n, 1, J, nx, n, half + a * n);
                for (size_t i = nx; i < n; ++i) half[a * n + i] += P[a * n + i];
            }
            for (size_t a = 0; a < n; ++a) {
                combine(sizes, a < nx ? nullptr : half + a * n, J + a, n, half, nx, a + 1, H + a * n);
                for (size_t e = n; e < first_move; ++e)
                    add(W[e] * J[(e - nu) * n + a], J + (e - nu) * n, a + 1, H + a * n);
            }
            for (size_t a = 0; has_curvature && a < n; ++a)
                for (size_t i = 0; i <= a; ++i) H[a * n + i] += curvature[k][a * n + i];

            for (size_t a = 0; a < nu; ++a) {
                const V diagonal = H[(nx + a) * (n + 1)] + W[first_move + a];
                V pivot = diagonal;
                for (size_t b = 0; b < a; ++b) {
                    half[b] = H[(nx + a) * n + nx + b];
                    for (size_t c = 0; c < b; ++c) half[b] -= half[c] * L[b * nu + c];
                    pivot -= half[b] * (L[a * nu + b] = half[b] * L[b * nu + b]);
                }
                L[a * nu + a] = 1.0 / max(abs(pivot), rounding * diagonal);
                for (size_t i = 0; i < n; ++i)
                    K[a * n + i] = i < nx ? -H[(nx + a) * n + i] : i == nx + a ? W[first_move + a] : V{};
            }
            divide(L, nu, K, n);
            if (!k) break;

            // The lower triangle alone, since rounding would leave P asymmetric, and an unstable plant makes that grow.
            V *__restrict const earlier = hessian_[k - 1];
            for (size_t a = 0; a < nx; ++a) combine(sizes, H + a * n, H + nx * n + a, n, K, nu, a + 1, earlier + a * n);
            for (size_t a = nx; a < n; ++a)
                for (size_t i = 0; i <= a; ++i)
                    earlier[a * n + i] = W[first_move + a - nx] * ((i == a ? 1.0 : 0.0) - K[(a - nx) * n + i]);
            for (size_t a = 1; a < n; ++a)
                for (size_t i = 0; i < a; ++i) earlier[i * n + a] = earlier[a * n + i];
        }
    }

    template <class Sizes> __attribute__((noinline)) void solve(const Sizes sizes, const Trajectory<V> &path) {
        const size_t nx = sizes.nx, nu = sizes.nu, n = sizes.n, first_move = design_.first_move;
        V *__restrict const m = scratch_, *__restrict const h = scratch_ + n;
        for (size_t i = 0; i < n; ++i) h[i] = V{};
        for (size_t k = design_.horizon; k-- > 0;) {
            const V *__restrict const J = path.jacobians[k], *__restrict const g = slope[k];
            V *__restrict const offset = offset_[k];
            for (size_t i = 0; i < n; ++i) gradient_[k][i] = h[i] + g[i];
            combine(sizes, gradient_[k], path.gaps[k], 1, hessian_[k], nx, n, m);
            combine(sizes, nullptr, m, 1, J, nx, n, h);
            for (size_t i = nx; i < n; ++i) h[i] += m[i] + g[first_move + i - nx];
            for (size_t e = n; e < first_move; ++e) add(g[e], J + (e - nu) * n, n, h);
            for (size_t a = 0; a < nu; ++a) {
                offset[a] = -h[nx + a];
                h[nx + a] = -g[first_move + a];
            }
            for (size_t a = 0; a < nu; ++a) add(-offset[a], gain[k] + a * n, n, h);
            divide(factor_[k], nu, offset, 1);
        }
        V *__restrict const s = m, *__restrict const w = h;
        for (size_t i = 0; i < n; ++i) s[i] = V{};
        for (size_t k = 0; k < design_.horizon; ++k) {
            const V *__restrict const J = path.jacobians[k];
            V *__restrict const d = change[k];
            for (size_t i = 0; i < n; ++i)
                w[i] = i < nx ? s[i] : offset_[k][i - nx] + inner(gain[k] + (i - nx) * n, s, n);
            for (size_t a = 0; a < nu; ++a) d[first_move + a] = w[nx + a] - s[nx + a];
            for (size_t i = 0; i < n; ++i) d[i] = s[i] = i < nx ? path.gaps[k][i] + inner(J + i * n, w, n) : w[i];
            for (size_t e = n; e < first_move; ++e) d[e] = inner(J + (e - nu) * n, w, n);
        }
    }

    const Design &design_;
    // P and p, with the step's own weights and slopes.
    const Steps<V> hessian_, gradient_;
    const Steps<V> factor_, offset_;
    V *const scratch_;
};

}  // namespace fastinv::FASTINV_ISA::control
