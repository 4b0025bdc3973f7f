// From weighted particles to a row's means, deviations, quantiles and draws: see stages/sampling/summary.hpp. That goes
// through the particles one by one, where a warp must take 32 at a time.

#include "../../_native/stages/sampling/importance.hpp"

namespace fastinv::cuda {

template <class> class Summary {
  public:
    Summary(const Target<T> &target, size_t capacity, size_t n_draws, Arena &arena)
        : target_(target),
          n_draws_(n_draws),
          spare_(arena.take<Entry>(power_of_two(capacity))),
          sources_(arena.take<int>(n_draws)) {}

    __noinline__ void write(const Particles<T> &particles, const Sample &sample, Random<T> &random,
                            const fastinv_sampling &out) const {
        const int count = sample.count, lane = lane_thread(), n_draws = n_draws_;
        // No pass needs the tile meanwhile, and it is quicker than the workspace.
        const bool has_room = power_of_two(count) * sizeof(Entry) <= tile_bytes;
        Entry *const entries = has_room ? static_cast<Entry *>(tile_memory()) : spare_;
        resample(particles, count, random, entries);
        for (int i = 0, j = 0; i < N; ++i) {
            const bool is_free = target_.low[i] < target_.high[i];
            const int feature = particles.first_coordinate + (is_free ? j++ : 0);
            const auto input = [&](double u) { return target_.input(target_.origin[i] + u, i); };
            const double centre = input(0);
            double total = 0, sum = 0, squares = 0;
            sync_lanes();
            for (int k = lane; k < count; k += 32) {
                const T weight = particles.at(k, particles.weight), u = is_free ? T(particles.at(k, feature)) : 0;
                const double away = weight ? input(u) - centre : 0;
                entries[k] = {weight ? u : T(infinity), weight};
                total += weight, sum += weight * away, squares += weight * away * away;
            }
            total = total_of(total), sum = total_of(sum), squares = total_of(squares);
            out.mean[i] = centre + sum / total;
            out.deviation[i] = sqrt(max(squares - sum * sum / total, 0.0) / total);
            sync_lanes();
            for (int k = lane; k < n_draws; k += 32) out.draws[k * N + i] = input(entries[sources_[k]].key);
            if (is_free) sort(entries, count);
            accumulate(entries, count, T(0.5));
            if (lane < FASTINV_N_QUANTILES)
                out.quantiles[lane * N + i] = input(quantile(entries, count, total * quantile_place(lane, sample)));
        }
        sync_lanes();
    }

  private:
    struct alignas(2 * sizeof(T)) Entry {
        T key, weight;
    };

    static FASTINV_INLINE int power_of_two(int count) {
        int power = 32;
        while (power < count) power *= 2;
        return power;
    }

    // Systematic resampling. The draws come out shuffled, so any part of them is a sample too.
    FASTINV_INLINE void resample(const Particles<T> &particles, int count, Random<T> &random, Entry *entries) const {
        const int lane = lane_thread(), n_draws = n_draws_, n_padded = ceil_div(n_draws, 32) * 32;
        sync_lanes();
        for (int k = lane; k < count; k += 32) {
            const T weight = particles.at(k, particles.weight);
            entries[k] = {weight, weight};
        }
        const T spacing = accumulate(entries, count, 1) / n_draws, offset = first_lane(random.uniform());
        for (int k = lane; k < n_draws; k += 32) {
            int source = min(n_within(entries, count, (k + offset) * spacing), count - 1);
            // Rounding may have led to one that has no weight.
            while (!entries[source].key) source = (source + count - 1) % count;
            sources_[k] = source;
        }
        sync_lanes();
        for (int k = lane; k < n_padded; k += 32) {
            const T key = random.uniform();
            entries[k] = k < n_draws ? Entry{key, T(sources_[k])} : Entry{T(infinity)};
        }
        sort(entries, n_padded);
        for (int k = lane; k < n_draws; k += 32) sources_[k] = int(entries[k].weight);
    }

    // By their keys, with Batcher's bitonic network.
    static __noinline__ void sort(Entry *entries, int count) {
        const int size = power_of_two(count), lane = lane_thread();
        sync_lanes();
        for (int k = count + lane; k < size; k += 32) entries[k] = {T(infinity)};
        for (int run = 2; run <= size; run *= 2)
            for (int apart = run / 2; apart; apart /= 2) {
                sync_lanes();
#pragma unroll 4
                for (int pair = lane; pair < size / 2; pair += 32) {
                    const int k = 2 * pair - (pair & (apart - 1));
                    const Entry first = entries[k], second = entries[k + apart];
                    const bool swaps = k & run ? first.key < second.key : second.key < first.key;
                    entries[k] = swaps ? second : first, entries[k + apart] = swaps ? first : second;
                }
            }
        sync_lanes();
    }

    // Replaces each weight by the sum of those before it, and this share of its own. Returns their total.
    static FASTINV_INLINE T accumulate(Entry *entries, int count, T share) {
        const int lane = lane_thread();
        T before = 0;
        sync_lanes();
        for (int k = lane; k < count; k += 32) {
            const T own = entries[k].weight;
            T sum = own;
            FASTINV_ALL(round, 5) {
                const T other = __shfl_sync(~0u, sum, max(lane - (1 << round), 0));
                sum += lane >> round ? other : 0;
            }
            entries[k].weight = before + sum - (1 - share) * own;
            before += __shfl_sync(~0u, sum, 31);
        }
        sync_lanes();
        return before;
    }

    // The number of entries whose accumulated weight is at most `wanted`.
    static FASTINV_INLINE int n_within(const Entry *entries, int count, T wanted) {
        int first = 0;
        while (first < count) {
            const int middle = (first + count) / 2;
            entries[middle].weight <= wanted ? first = middle + 1 : count = middle;
        }
        return first;
    }

    // Between the middles of two entries' weights it is linear.
    static FASTINV_INLINE T quantile(const Entry *entries, int count, T wanted) {
        int next = n_within(entries, count, wanted);
        if (!next) return entries[0].key;
        if (next < count && entries[next].key < T(infinity)) {
            const Entry below = entries[next - 1], above = entries[next];
            const T share = (wanted - below.weight) / (above.weight - below.weight);
            return min(fma(share, above.key - below.key, below.key), above.key);
        }
        while (!(entries[--next].key < T(infinity))) continue;
        return entries[next].key;
    }

    const Target<T> &target_;
    const size_t n_draws_;
    Entry *const spare_;
    int *const sources_;
};

}  // namespace fastinv::cuda
