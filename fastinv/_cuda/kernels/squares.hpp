// The end of a fit's pass: from the outputs and their tangents to the normal equations of the row's measurement.
// All threads of a tile take part, so no task ever holds a Jacobian.

#include "likelihood.hpp"

namespace fastinv::cuda {

constexpr int n_products = (N + 1) * (N + 2) / 2;

FASTINV_INLINE unsigned *rows_of_tile() {
    __shared__ unsigned rows[tile_rows];
    return rows;
}

// Tells the threads that will work on this task's row which one it is. An empty slot may name any.
FASTINV_INLINE void announce(int slot, unsigned row) {
    if (is_tiled && slot >= 0) rows_of_tile()[slot] = row;
}

// Turns the values into residuals. `gains` gets their slopes by the values, and under a law `terms` their costs.
FASTINV_INLINE void weigh(const Job &job, long row, Strided values, Strided gains, Strided terms) {
    if (is_tiled) row = min<long>(rows_of_tile()[threadIdx.x % tile_rows], job.capacity - 1);
    const auto score = [&](int o) {
        Channel channel(job, row, o);
        if (sizeof(T) == 4 && job.strongest)
            channel.weight = min(channel.weight, job.strongest[row] / (job.spreads[o] * abs(job.output_scale[o])));
        return channel.score(job, values[o], o);
    };
    each_read<M, Strided>(score, [&](int o, Scored<T> own) {
        values[o] = own.residual;
        gains[o] = own.slope;
        if constexpr (has_law) terms[o] = own.cost;
    });
}

// The lower triangle of [J r]' [J r], in square patches. The last entry is the cost.
FASTINV_INLINE void multiply_out(Strided residuals, Strided gains, Strided terms, Strided tangents, Strided sums) {
    // A tile's threads share many small patches. A lone thread's large one reads the tangents least often.
    constexpr int edge = is_tiled ? N < 4 ? 2 : 3 : min(N + 1, 13), across = (N + edge) / edge,
                  count = across * (across + 1) / 2;
#pragma unroll(count == 1 ? 2 : 1)
    for (int patch = part_of<Strided>(); patch < count + has_law; patch += n_parts<Strided>) {
        if (patch == count) {
            T cost = 0;
            FASTINV_EACH(o, M) cost += terms[o];
            sums[n_products - 1] = cost;
            continue;
        }
        int down = 0, along = patch;
        while (along > down) along -= ++down;
        T own[edge][edge] = {};
        const auto entry = [&](int o, int i) { return i < N ? gains[o] * tangents[o * N + i] : residuals[o]; };
#pragma unroll(is_tiled ? 4 : 2)
        for (int o = 0; o < M; ++o) {
            T left[edge], right[edge];
            FASTINV_ALL(k, edge) left[k] = entry(o, down * edge + k), right[k] = entry(o, along * edge + k);
            FASTINV_ALL(a, edge) FASTINV_ALL(b, edge) own[a][b] = fma(left[a], right[b], own[a][b]);
        }
        FASTINV_ALL(a, edge) FASTINV_ALL(b, edge) {
            const int i = down * edge + a, j = along * edge + b;
            if (i <= N && j <= i && !(has_law && j == N)) sums[i * (i + 1) / 2 + j] = own[a][b];
        }
    }
}

}  // namespace fastinv::cuda
