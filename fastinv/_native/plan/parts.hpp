// The parts of a plan that are more than one stage or table.
#pragma once

#include "layers.hpp"
#include "settings.hpp"

namespace fastinv {

// A network is the last thing in its section.
OwnedNetwork read_network(Fields &fields, const fastinv_isa *isa, fastinv_dtype dtype, fastinv_quantity quantity);
template <class Spec> OwnedStage read_prover(Fields &fields, const fastinv_goal &goal);
fastinv_inverse_grid read_inverse_grid(Fields &fields, const Settings &settings);

struct Shortcut {
    explicit Shortcut(Fields &fields) : helps(fields.flag()), is_exact(fields.flag()) {}

    bool helps, is_exact;
};

struct Margin {
    // Files of version 2 have one share for all outputs, which they do not hold.
    Margin(Fields &fields, size_t m)
        : base(fields.values(m)),
          origin(fields.values(m)),
          share(fields.is_done() ? Values(m, 0x1p-20) : fields.values(m)) {}

    Values base, origin, share;
};

struct OwnedModel {
    OwnedModel(Fields &fields, const Settings &settings, const fastinv_network &network);

    std::vector<Values> arrays;
    fastinv_model model;
};

// How to lower a cost, and how to work it out in the user's units.
struct Pricing {
    Pricing(Fields &fields, const Settings &settings, const fastinv_goal &goal, const fastinv_model &model,
            const fastinv_model *rough_model);

    // Whether the descent can look for other valleys by itself.
    static bool allows_multistart(const Settings &settings);

    OwnedStage descent;
    bool has_multistart;
    size_t output;
    double sign;
    Values prices, whitening;
};

// Where the searches for closest points begin, and how many of them this network needs. It may have no points.
struct Boundary {
    Boundary(Fields &fields, const Settings &settings);

    uint32_t n_attempts;
    std::vector<float> points, values;
    fastinv_boundary spec{};
};

// Points that lie far apart, the same for every row.
struct SpreadStarts {
    // The sections hold 8, 16, 32, ... of them. Those of up to 256 begin alike.
    static constexpr size_t fewest = 8, n_sizes = 18;

    SpreadStarts(Fields &fields, size_t n_values) : points(fields.values(n_values)), cost_spread(fields.number()) {}

    Values points;
    double cost_spread;
};

// Where the training data lies. It has no points where there is no data, or where the data fills its box.
struct Shape {
    Shape(Fields &fields, const Settings &settings);

    // Whether `x`, in the user's units, meets the relations about as well as the data does.
    bool keeps_relations(const double *x, const Settings &settings) const;

    bool steers_points = false;  // whether point targets leave any freedom
    bool steers_paths = false;   // whether a path puts the relations before the least move
    std::vector<Values> arrays;
    fastinv_layer keys{};
    fastinv_data_shape spec{};
};

// Stand-ins for the training rows in a random order; none if there is no data. Each input, output and constraint has a
// run of `count`.
struct TrainingSample {
    static constexpr size_t most = 8192;

    TrainingSample(Fields &fields, const Settings &settings);

    size_t count;
    Values inputs, values;
    Values weights;  // of a miss in each output and constraint
};

}  // namespace fastinv
