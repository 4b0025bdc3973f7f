// What a fit does between its passes, a thread for each row, by the rules of the core's driver. _fits.py has the order.
//
// A row is open while the GPU works on it, and any that it cannot finish is given up.

#include "../../_native/driver/fit_row.hpp"
#include "../../_native/driver/fit_test.hpp"
#include "../../_native/driver/posterior_report.hpp"
#include "../../_native/search/fit_starts.hpp"
#include "../../_native/search/rough_iteration.hpp"
#include "likelihood.hpp"

namespace fastinv::cuda {

// What lasts from one kernel to the next.
struct FitRecords {
    FASTINV_INLINE FitRecords(const Job &job, Arena &&arena)
        : model{N,
                M,
                1,
                0,
                n_priors,
                job.input_scale,
                job.level_starts,
                fastinv_noise_law(law),
                job.noise_floor,
                job.relative_share,
                job.relative_floor,
                job.priors,
                job.prior_inputs,
                job.output_spread,
                job.log_whitening_gain,
                false,
                bool(job.has_restarts),
                bool(job.units_are_guessed),
                bool(job.skips_nan),
                false,
                job.covariance || job.has_forms},
          waves(model, job.capacity, arena),
          found(model, job.capacity, arena),
          tried(arena.take<uint32_t>(job.capacity)),
          chosen(arena.take<uint32_t>(job.capacity)),
          estimates(arena.take<double>(job.capacity)),
          size(arena.taken) {
        waves.optima.rows = {{job.measured, M},
                             {job.channel_weights, size_t(job.weight_stride)},
                             {job.own_low, N},
                             {job.own_high, N},
                             bool(job.is_scaled)};
    }
    FASTINV_INLINE explicit FitRecords(const Job &job) : FitRecords(job, Arena{job.workspace, cache_line}) {}

    const FitModel model;
    FitWaves waves;
    const Fits found;
    uint32_t *const tried, *const chosen;  // of a wave's ends
    double *const estimates;               // of the noise, or NaN
    const size_t size;
};

template <class Body> FASTINV_INLINE void each_open_row(const Job &job, Body body) {
    each_item(job.n_items, [&](long item) {
        if (const long row = job.row_of(item); job.status[row] == open) body(row);
    });
}

FASTINV_INLINE fastinv_answer answer_of(const Job &job) {
    return {0,        job.x,           job.status,  job.trace, nullptr,        job.cost,      job.x_std,
            job.chi2, job.dof,         job.p_value, job.noise, job.covariance, job.on_bound,  job.identifiable,
            nullptr,  nullptr,         job.below,   job.above, job.mean,       job.quantiles, job.draws,
            job.ess,  job.log_evidence};
}

static_assert(sizeof(fastinv_sampling) <= 256, "_posteriors.py makes room for them");

FASTINV_KERNEL measure(const Job job) { *job.counter = FitRecords(job).size / cache_line; }

// An item for each of a row's `width` keys, or for each channel that it whitens.
FASTINV_KERNEL project(const Job job) {
    each_item(job.n_items, [&](long item) {
        const long row = item / job.width, k = item % job.width;
        double sum = job.shift[k];
        FASTINV_EACH(o, M) sum = fma(job.projection[o * job.width + k], job.measured[row * M + o], sum);
        job.keys[item] = sum;
    });
}

// An item for each channel of each row of the deviations.
FASTINV_KERNEL weigh_by_noise(const Job job) {
    const FitRecords records(job);
    each_item(job.n_items, [&](long item) {
        job.own_weights[item] = weight_of(records.model, job.deviations(item / M, item % M), item % M);
    });
}

FASTINV_KERNEL begin_rows(const Job job) {
    const FitRecords records(job);
    each_item(job.n_items, [&](long row) {
        double *const low = job.own_low + row * N, *const high = job.own_high + row * N, values[4 * n_priors + 1];
        for (int i = 0; i < N; ++i) {
            low[i] = job.low(row, i);
            high[i] = job.high(row, i);
            if (job.inputs.data) job.points[row * N + i] = job.inputs(row, i);
        }
        for (int k = 0; k < 4 * n_priors; ++k) values[k] = job.prior_values(row, k);
        narrow_to_priors(records.model, values, low, high);
        const auto deviation_of = [&](int o) { return job.deviations.data ? job.deviations(row, o) : 1; };
        const bool is_valid =
            has_room(records.model, low, high) && is_usable(records.model, job.measured + row * M, deviation_of);
        job.status[row] = is_valid ? open : given_up;
        records.waves.clear(row);
        records.estimates[row] = not_a_number;
    });
}

// Here the job's outputs are those of the rough search, which may be a projection.
FASTINV_KERNEL choose_starts(const Job job) {
    each_open_row(job, [&](long row) {
        const auto signal_of = [&](int o) {
            return float(abs(Channel(job, row, o, n_rough).normal_weight(job, o)) * job.spreads[o]);
        };
        const double strongest =
            job.strongest ? job.strongest[row] = RoughIteration::strongest_signal(n_rough, signal_of) : infinity;
        const auto channel_of = [&](int o) {
            const Channel own(job, row, o, n_rough);
            const double weight = abs(own.normal_weight(job, o));
            return FitStarts::Channel{float(inner_output(job, own.measured, o)),
                                      float(job.strongest ? min(weight, strongest / job.spreads[o]) : weight)};
        };
        float squares = 0;
        for (int o = 0; o < n_rough; ++o) {
            const FitStarts::Channel own = channel_of(o);
            const float size = own.weight * (abs(own.measured) + float(job.spreads[o]));
            squares = fma(size, size, squares);
        }
        job.blurs[row] = RoughIteration::rounding * sqrt(squares);

        constexpr size_t n_cells = FitStarts::n_cells;
        const float *starts[n_cells];
        const FitStarts draws{N, n_keys, size_t(job.per_cell), job.draw_points, job.draw_keys};
        draws.choose(channel_of, min<size_t>(job.first_attempt + job.width, n_cells), starts);
        for (long k = 0, attempt = job.first_attempt; k < job.width; ++k, ++attempt) {
            for (int i = 0; i < N; ++i)
                job.ends[(row * job.width + k) * N + i] =
                    FitStarts::place(starts[attempt % n_cells][i], job.input_offset[i], job.input_scale[i],
                                     job.own_low[row * N + i], job.own_high[row * N + i], job.seed, attempt, i);
            job.end_costs[row * job.width + k] = not_a_number;
        }
        job.steps[row] = 0;
    });
}

// Takes in a row's wave of rough ends, or else its last fit. The row then goes on the list for another fit, or on that
// for another wave, or on neither. The counter has a count for each list.
FASTINV_KERNEL take_turn(const Job job) {
    const FitRecords records(job);
    const FitWaves &waves = records.waves;
    const Fits &found = records.found;
    each_open_row(job, [&](long row) {
        const long first = row * job.width;
        const FitWaves::Ends ends{size_t(job.width), job.ends + first * N, job.end_costs + first,
                                  job.blurs[row] + job.projection_blur};
        if (!job.has_fitted || !job.width) records.tried[row] = records.chosen[row] = 0;
        if (job.has_fitted) {
            for (int i = 0; i < N; ++i) {
                found.x[row * N + i] = job.points[row * N + i];
                found.variance[row * N + i] = job.covariances[(row * N + i) * N + i];
            }
            std::copy_n(job.covariances + row * N * N, found.covariance_size, found.covariance + row * N * N);
            found.cost[row] = job.fit_costs[row];
            found.trace[row] = {job.steps[row], FASTINV_BY_SOLVER, FASTINV_CONVERGED, 0};
            FitTest{records.model, waves.optima.rows[row], bool(job.is_scaled), found,
                    size_t(row),   job.unseen + row * N}
                .run(0, job.prior_gains + row * n_priors, job.expected + row * M);
            if (job.width) found.tests[row].rough_cost = ends.costs[records.chosen[row]];
            waves.keep(row, found, row, job.n_done + records.chosen[row] + 1);
        } else {
            waves.take_in(row, ends, job.steps[row]);
        }
        if (const size_t next = records.chosen[row] = waves.next_end(row, ends, records.tried[row]);
            next < ends.count) {
            std::copy_n(ends.points + next * N, N, job.points + row * N);
            job.next_active[atomicAdd(job.counter, 1u)] = row;
        } else if (job.n_done + max(job.width, 1L) < waves.wanted_starts(row, job.planned_starts)) {
            job.next_wave[atomicAdd(job.counter + 1, 1u)] = row;
        }
    });
}

// Where the noise is not given. The best optimum becomes the row's point, from which a second search may start.
FASTINV_KERNEL estimate_noise(const Job job) {
    const FitRecords records(job);
    const Optima &optima = records.waves.optima;
    each_open_row(job, [&](long row) {
        const Fits::Test &test = optima.fits.tests[optima.at(row, 0)];
        const double estimate = records.estimates[row] = estimated_noise(test.chi2, test.dof);
        std::copy_n(optima.fits.x + optima.at(row, 0) * N, N, job.points + row * N);
        for (int o = 0; job.own_weights && o < M; ++o)
            job.own_weights[row * M + o] = estimated_weight(records.model, estimate, 0, o);
    });
}

// For rows that lack the time for their next wave.
FASTINV_KERNEL give_up(const Job job) {
    each_open_row(job, [&](long row) { job.status[row] = given_up; });
}

FASTINV_KERNEL forget_optima(const Job job) {
    const FitRecords records(job);
    each_open_row(job, [&](long row) { records.waves.clear(row); });
}

// With `samplings`, a row stays open for its posterior, and its points are its optima.
FASTINV_KERNEL report(const Job job) {
    const FitRecords records(job);
    const Optima &optima = records.waves.optima;
    const fastinv_answer answer = answer_of(job);
    each_open_row(job, [&](long row) {
        const double estimate = records.estimates[row];
        FitReport(records.model, optima.rows, records.waves, answer)
            .write(row, row, estimate, error_scale(estimate, job.is_scaled));
        if (!job.samplings) return;
        double *const points = job.points + row * FASTINV_MOST_MODES * N;
        for (int k = 0; k < FASTINV_MOST_MODES; ++k) points[k * N] = not_a_number;
        const PosteriorReport posterior{records.model, optima, answer, size_t(job.n_draws), std::isnan(estimate)};
        job.samplings[row] = posterior.question(row, row, job.seed, job.planned_starts, points);
        // A fit may be poor only because it has stopped short.
        job.status[row] = job.status[row] == FASTINV_FIT_POOR && job.uncertified[row] ? given_up : open;
    });
}

// Lists the rows that wait for a sampler.
FASTINV_KERNEL list_unsampled(const Job job) {
    each_open_row(job, [&](long row) {
        if (job.samplings[row].outcome == FASTINV_NEEDS_FLOAT64) job.next_active[atomicAdd(job.counter, 1u)] = row;
    });
}

FASTINV_KERNEL report_posteriors(const Job job) {
    const FitRecords records(job);
    const Optima &optima = records.waves.optima;
    const fastinv_answer answer = answer_of(job);
    each_open_row(job, [&](long row) {
        if (job.samplings[row].outcome == FASTINV_NEEDS_FLOAT64) return;
        const PosteriorReport posterior{records.model, optima, answer, size_t(job.n_draws),
                                        std::isnan(records.estimates[row])};
        posterior.write(row, row, job.samplings[row], optima.rows[row].weights, false);
    });
}

}  // namespace fastinv::cuda
