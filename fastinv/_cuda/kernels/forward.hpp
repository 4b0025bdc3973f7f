// The tasks that make one pass through the user's network.

#include "task.hpp"

namespace fastinv::cuda {

// The outputs at `inputs`.
struct Forward : Evaluation {
    FASTINV_INLINE Next begin(const Job &job, long row) {
        is_defined = true;
        for (int i = 0; i < N; ++i) {
            is_defined &= is_finite(job.inputs(row, i));
            point[i] = inner_input(job, job.inputs(row, i), i);
        }
        return Next::pass;
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        finish(job);
        for (int o = 0; o < M; ++o) job.y[row * M + o] = values[o];
        return Next::row;
    }

  protected:
    FASTINV_INLINE void finish(const Job &job) {
        apply_heads(true);
        for (int o = 0; o < M; ++o) values[o] = is_defined ? outer_output(job, values[o], o) : not_a_number;
    }

    bool is_defined;
};

// The one place on the device where an answer earns SOLVED: in float64, from the very numbers that the caller gets.
struct Judge : Forward {
    FASTINV_INLINE Next begin(const Job &job, long row) {
        return job.status[row] == handed_in ? Forward::begin(job, row) : Next::row;
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        finish(job);
        bool is_met = true;
        // With no search to follow, the closed form has come as near to the box as its dtype can.
        for (int i = 0; job.failure == open && i < N; ++i)
            is_met &= job.inputs(row, i) >= job.low(row, i) && job.inputs(row, i) <= job.high(row, i);
        double worst = 0;
        for (int o = 0; o < M; ++o) {
            const double least = job.least(row, o), most = job.most(row, o), value = values[o];
            const double miss = min(abs(value - clip(value, least, most)), infinity);
            is_met &= miss <= (least == most ? tol_of(job, least, most, o) : 0);
            worst = max(worst, miss);
        }
        job.status[row] = is_met ? Status::SOLVED : job.failure;
        job.residual[row] = worst;
        if (job.trace && is_met) job.trace[row].stop = Stop::MET;
        return Next::row;
    }
};

// The size of the output at one beta along one of the rays in `inputs`. Rows run over the rays for each beta in turn.
struct Sweeper : Evaluation {
    FASTINV_INLINE Next begin(const Job &job, long row) {
        const long ray = row % job.n_rays;
        T largest = 0, square = 0;
        for (int i = 0; i < N; ++i) largest = max(largest, abs(point[i] = job.inputs(ray, i)));
        for (int i = 0; i < N; ++i) {
            point[i] /= largest;
            square = fma(point[i], point[i], square);
        }
        const double reach = job.betas[row / job.n_rays] / sqrt(square);
        for (int i = 0; i < N; ++i) point[i] = inner_input(job, job.centre[i] + reach * point[i], i);
        return Next::pass;
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        apply_heads(true);
        T square = 0;
        for (int o = 0; o < M; ++o) {
            const T away = outer_output(job, values[o], o) - job.origin[o];
            square = fma(away, away, square);
        }
        job.y[row] = sqrt(square);
        return Next::row;
    }
};

}  // namespace fastinv::cuda
