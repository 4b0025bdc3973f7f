// First guesses from the core's local inverses: see search/inverse_cache.hpp. As in stages/first_guess.cpp, a guess
// from a close one goes straight to the judge, and one from a rough one first takes Broyden steps. Other rows stay
// open.

#include "../../_native/search/guess.hpp"
#include "aims.hpp"

namespace fastinv::cuda {

struct FirstGuess : Evaluation {
    FASTINV_INLINE Next begin(const Job &job, long row) {
        Head<T>::Aim aims[M];
        if (job.status[row] != open || !find_aims(job, row, aims)) return Next::row;
        FASTINV_OUTPUTS(o) values[o] = clip(job.typical_outputs[o], aims[o].low, aims[o].high);
        const Guess<T> guess(column_, n_keys);
        project<n_keys>(job.to_keys, values, guess.aim);
        int cell = 0;
        FASTINV_ALL(k, n_keys) {
            const T place = rint(guess.aim[k] / 2);
            if (!(abs(place) <= job.reach)) return Next::row;
            guess.offset[k] = guess.aim[k] - 2 * place;
            cell = cell * (2 * job.reach + 1) + int(place) + job.reach;
        }
        const uint8_t grade = job.grades[cell];
        if (grade == Grade::USELESS) return Next::row;
        inverse_ = job.inverses + cell * long(width);
        guess.begin();
        return go_on(job, row, guess, grade == Grade::CLOSE);
    }

    FASTINV_INLINE Next advance(const Job &job, long row) {
        apply_heads(false);
        const Guess<T> guess(column_, n_keys);
        T keys[n_keys];
        project<n_keys>(job.to_keys, values, keys);
        if (!guess.advance(keys, job.per_tol)) return Next::row;
        return go_on(job, row, guess, guess.is_ready(inverse_[0], min<long>(job.max_iter, Guess<T>::most_steps)));
    }

  private:
    static constexpr int n_terms = n_keys == 1   ? degree + 1
                                   : n_keys == 2 ? (degree + 1) * (degree + 2) / 2
                                                 : (degree + 1) * (degree + 2) * (degree + 3) / 6;
    static constexpr int anchor_at = 1 + n_keys * n_terms, basis_at = anchor_at + N, width = basis_at + N * n_keys;

    // Reads the local inverse. The point goes to the judge if it is ready, and else to a pass.
    FASTINV_INLINE Next go_on(const Job &job, long row, const Guess<T> &guess, bool is_ready) {
        T moves[n_keys];
        find_moves(guess.offset, moves);
        FASTINV_OWN(i) {
            T x = inverse_[anchor_at + i];
            FASTINV_ALL(k, n_keys) x = fma(moves[k], inverse_[basis_at + k * N + i], x);
            x = confined(job, row, i, x);
            if (is_ready)
                job.x[row * N + i] = x;
            else
                point[i] = inner_input(job, x, i);
        }
        if (!is_ready) return Next::pass;
        job.status[row] = handed_in;
        job.trace[row] = {uint32_t(guess.steps), Stage::SOLVER, Stop::ROUNDING, 0};
        return Next::row;
    }

    // The polynomials. Their terms are in the order of the core's `Monomials`.
    FASTINV_INLINE void find_moves(const T *offset, T *moves) const {
        T powers[3][degree + 1];
        FASTINV_ALL(k, 3) FASTINV_ALL(p, degree + 1) powers[k][p] = p && k < n_keys ? powers[k][p - 1] * offset[k] : 1;
        FASTINV_ALL(k, n_keys) moves[k] = 0;
        int term = 1;
        FASTINV_ALL(all, degree + 1) FASTINV_ALL(later, degree + 1) FASTINV_ALL(last, degree + 1) {
            if (later > (n_keys > 1 ? all : 0) || last > (n_keys > 2 ? later : 0)) continue;
            const T product = powers[0][all - later] * powers[1][later - last] * powers[2][last];
            FASTINV_ALL(k, n_keys) moves[k] = fma(inverse_[term + k * n_terms], product, moves[k]);
            ++term;
        }
    }

    T column_[4 + n_keys * (3 + n_keys)];
    const T *inverse_;
};

}  // namespace fastinv::cuda
