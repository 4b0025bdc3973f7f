// What a row asks of each output, in the space where the searches compare them.

#include "task.hpp"

namespace fastinv::cuda {

// False if some range holds no number. The aims are apart from any task: a loop that indexed one of its arrays would
// force all of it out of the registers. `dead_zone` is as in the core's `load_aims`.
FASTINV_INLINE bool find_aims(const Job &job, long row, Head<T>::Aim *aims, bool of_outputs = false, T dead_zone = 0) {
    bool is_valid = true;
    each_head([&](const fastinv_activation &link, int first, int size) {
        const Head<T> head(link, size, N, of_outputs);
#pragma unroll(M <= 4 ? M : 1)
        for (int o = first; o < first + size; ++o) {
            const double least = job.least(row, o), most = job.most(row, o), scale = job.output_scale[o];
            const double from = scale < 0 ? most : least, to = scale < 0 ? least : most;
            const auto margin = [&](double end) {
                const double size = job.margin[o] + job.margin_share[o] * abs(end - job.margin_origin[o]);
                return is_finite(end) && !dead_zone ? T(size / abs(scale)) : 0;
            };
            const T tol = tol_of(job, least, most, o) / abs(scale), lowest = inner_output(job, from, o);
            aims[o] = least == most
                          ? head.aim(lowest, tol, dead_zone)
                          : head.aim_between(lowest, inner_output(job, to, o), tol, {margin(from), margin(to)});
            is_valid &= holds_a_number(least, most);
        }
    });
    return is_valid;
}

}  // namespace fastinv::cuda
