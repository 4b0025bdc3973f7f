// One row's posterior, for the core's sampler: see stages/sampling/target.hpp. Here it has no categories, constraints
// or shared errors, so its coordinates are the inputs that are free.

#include "../../_native/stages/sampling/particles.hpp"
#include "likelihood.hpp"

namespace fastinv::cuda {

// One particle's pass, which ends in the cost of the row's measurement.
struct Particle {
    T point[N], cost;
    const T *measured, *weights;  // under normal noise, in the network's units

    FASTINV_INLINE void take_cost(const Job &job, Strided values) {
        T sum = 0;
#pragma unroll(has_law ? 2 : 8)
        for (int o = 0; o < M; ++o) {
            const T weight = weights[o];
            if constexpr (has_law) {
                const T expected = fma(values[o], T(job.output_scale[o]), T(job.output_offset[o]));
                sum += weight ? law_of(job)(expected, measured[o], o).cost : 0;
            } else {
                const T residual = weight * (values[o] - measured[o]);
                sum = fma(residual, residual, sum);
            }
        }
        cost = sum;
    }
};

// All threads of the block call it. Returns whether any wanted the pass.
__noinline__ bool join_pass(const Job &job, Particle &task, bool is_wanted);

template <class> class Target {
  public:
    static constexpr size_t n = N, most_dimensions = N;
    static constexpr double log_error_volume = 0;

    Target(const Job &job, long row, const fastinv_sampling &asked, Arena &arena)
        : origin(arena.take<Uniform<double>>(n)),
          basis(arena.take<Uniform<double>>(n * n)),
          low(arena.take<Uniform<double>>(n)),
          high(arena.take<Uniform<double>>(n)),
          job_(job),
          row_(row),
          asked_(asked),
          free_(arena.take<Uniform<int>>(n)),
          measured_(arena.take<T>(M)),
          weights_(arena.take<T>(M)) {}

    bool load() {
        for (int i = 0; i < N; ++i) {
            low[i] = standard(job_.low(row_, i), i);
            high[i] = standard(job_.high(row_, i), i);
            origin[i] = standard(asked_.optima[i], i);
            if (!(low[i] < high[i])) continue;
            for (int j = 0; j < N; ++j) basis[d * n + j] = i == j;
            free_[d++] = i;
        }
        for (int p = 0; p < cuda::n_priors; ++p) priors_[p] = prior_values_of(job_, row_, p);
        T count = 0, squares = 0;
        for (int o = lane_thread(); o < M; o += n_lane_threads) {
            const Channel own(job_, row_, o);
            const double inner = inner_output(job_, own.measured, o), weight = own.normal_weight(job_, o);
            const T size = weight * (abs(inner) + job_.spreads[o]);
            measured_[o] = has_law ? own.measured : inner;
            weights_[o] = has_law ? own.weight : weight;
            count += own.weight > 0;
            squares = fma(size, size, squares);
        }
        n_channels_ = total_of(count);
        blur_ = blur_of<T>(total_of(squares));
        sync_lanes();
        return true;
    }

    bool is_category(size_t) const { return false; }
    double width_of_levels(size_t) const { return 0; }
    template <class Visit> void each_constraint(const Visit &) const {}

    size_t n_priors() const { return cuda::n_priors; }
    Prior<T> prior(size_t p) const { return Prior<T>(job_.priors[p]); }
    const T *prior_form(size_t p) const { return job_.prior_forms + p * N; }
    PriorValues<T> prior_values(size_t p) const { return priors_[p]; }

    double standard(double x, size_t i) const { return inner_input(job_, x, i); }
    double input(double x, size_t i) const {
        return clamp(job_.input_offset[i] + job_.input_scale[i] * x, job_.own_low[row_ * N + i],
                     job_.own_high[row_ * N + i]);
    }
    double blur() const { return blur_; }

    template <class Item> void find_slopes(const Item *form, Uniform<double> *slopes) const {
        for (size_t j = 0; j < d; ++j) slopes[j] = double(form[free_[j]]);
    }

    // The fitter's kernel has left it for each of the row's optima.
    void find_curvature(const double *optimum, const Symmetric &curvature) const {
        const double *const products = job_.curvatures + (optimum - job_.points) / N * ((N + 1) * (N + 2) / 2);
        curvature.fill(d, [&](size_t a, size_t b) {
            const double entry = products[free_[a] * (free_[a] + 1) / 2 + free_[b]];
            return is_finite(entry) ? entry : 0;
        });
    }

    __noinline__ void evaluate(const Particles<T> &particles, size_t count, bool is_prior) {
        Particle task;
        task.measured = measured_;
        task.weights = weights_;
        for (size_t c = 0; c < count / n_lane_threads; ++c) {
            bool counts = true;
            const Stored<T> *coordinate = particles.point(c);
            FASTINV_OWN(i) {
                const bool is_free = low[i] < high[i];
                const T x = task.point[i] = T(origin[i]) + (is_free ? T(*coordinate++) : 0);
                counts &= !is_free || (T(low[i]) <= x && x <= T(high[i]));
            }
            T log_density = 0;
#pragma unroll 1
            for (int p = 0; p < cuda::n_priors; ++p)
                log_density -= score_prior(job_, p, priors_[p], task.point).cost / 2;
            counts &= is_finite(log_density);
            if (const size_t n_inside = is_prior ? 0 : total_of(int(counts))) {
                join_pass(job_, task, true);
                const T cost = asked_.has_unknown_noise ? cost_of_unknown_noise(task.cost, T(n_channels_)) : task.cost;
                counts &= cost < -never<T>;
                log_density -= cost / 2;
                n_passes += n_inside;
            }
            particles[c][particles.log_target] = counts ? log_density : never<T>;
        }
    }

    Uniform<double> *const origin, *const basis, *const low, *const high;
    size_t d = 0, n_passes = 0;

  private:
    const Job &job_;
    const long row_;
    const fastinv_sampling &asked_;
    Uniform<int> *const free_;  // the input of each coordinate
    T *const measured_, *const weights_;
    PriorValues<T> priors_[cuda::n_priors + 1];
    double n_channels_, blur_;
};

}  // namespace fastinv::cuda
