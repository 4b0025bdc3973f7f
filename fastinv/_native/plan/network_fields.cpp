// A network's description, read from the fields that fastinv/_graph/_fields.py lists.
#include <map>
#include <tuple>

#include "parts.hpp"

namespace fastinv {
namespace {

// As in _fields.py.
constexpr size_t most_nodes = 100'000, most_features = 1 << 24;
constexpr uint64_t most_products = uint64_t(1) << 32;

// Throws Malformed unless the fields that are left are a network. `spec` points into this object and into their arrays.
class NetworkDescription {
  public:
    explicit NetworkDescription(Fields &fields) : fields_(fields) {
        spec.n_layers = fields_.count(0, most_layers);
        spec.n_layers ? read_chain() : read_graph();
        spec.input = scaling(n_inputs);
        spec.output = scaling(n_outputs);
        require(fields_.is_done());
    }

    fastinv_network_spec spec{};
    size_t n_inputs = 0, n_outputs = 0;
    bool has_bounds = true;  // whether all its operations have a rule for them

  private:
    void read_chain() {
        n_outputs = n_inputs = fields_.count(1, most_width);
        for (size_t k = 0; k < spec.n_layers; ++k) {
            const fastinv_field offsets = bias();
            fastinv_shape shape;
            layers_.push_back(
                {n_outputs, offsets.size, weights(offsets.size * n_outputs), offsets.values, activation(shape)});
            require(shape.fits_chain && (k + 1 == spec.n_layers || !is_softmax(layers_[k].activation)));
            n_outputs = offsets.size;
        }
        spec.layers = layers_.data();
    }

    void read_graph() {
        size_t n_features = n_inputs = fields_.count(1, most_features);
        sizes_.push_back(n_inputs);
        for (size_t left = fields_.count(0, most_nodes); left--;) {
            nodes_.push_back(node());
            sizes_.push_back(nodes_.back().size);
            require((n_features += sizes_.back()) <= most_features);
        }
        for (size_t left = fields_.count(1, most_features); left--;) {
            fastinv_shape shape;
            heads_.push_back({span(), activation(shape)});
            require(shape.is_link && (n_outputs += heads_.back().source.size) <= most_features);
        }
        const fastinv_block *next = blocks_.data();
        for (fastinv_node &each : nodes_) {
            each.blocks = next;
            next += each.n_blocks;
        }
        spec.graph = {n_inputs, nodes_.size(), heads_.size(), nodes_.data(), heads_.data()};
    }

    fastinv_node node() {
        fastinv_node node{};
        node.operation = fastinv_operation(fields_.count(0, FASTINV_NEAREST));
        if (node.operation == FASTINV_AFFINE) {
            const fastinv_field offsets = bias();
            node.bias = offsets.values;
            node.size = offsets.size;
            node.n_blocks = fields_.count(0, most_features);
            for (size_t left = node.n_blocks; left--;) blocks_.push_back(block(node.size));
            return node;
        }
        node.source = span();
        node.size = node.source.size;
        if (node.operation == FASTINV_MAP) {
            fastinv_shape shape;
            node.function = activation(shape);
            require(!is_softmax(node.function));
        } else if (node.operation == FASTINV_PRODUCT || node.operation == FASTINV_MAXIMUM) {
            node.other = span();
            require(node.other.size == node.size);
        } else if (node.operation == FASTINV_NEAREST) {
            node.n_rows = fields_.count(1, most_width);
            node.rows = weights(node.n_rows * node.size);
            node.caps = fields_.array(node.size);
            node.epsilon = *fields_.finite(1);
            node.size = 1;
            has_bounds = false;
        } else {
            node.group = fields_.count(1, node.size);
            if (node.operation == FASTINV_NORM) {
                node.epsilon = *fields_.finite(1);
                node.centres = fields_.flag();
            } else
                node.is_logarithm = fields_.flag();
            require(node.size % node.group == 0 && node.epsilon >= 0);
        }
        return node;
    }

    fastinv_block block(size_t node_size) {
        fastinv_block block{};
        block.kind = fastinv_block_kind(fields_.count(0, FASTINV_SPARSE));
        const bool is_sparse = block.kind == FASTINV_SPARSE, has_places = is_sparse || block.kind == FASTINV_STENCIL;
        if (has_places) {
            const size_t source = fields_.count(0, sizes_.size() - 1);
            block.source = {source, 0, sizes_[source]};
            block.n_out = fields_.count(1, is_sparse ? 1 : most_features);
            block.n_in = fields_.count(1, is_sparse ? 1 : most_features);
            block.n_places = fields_.count(1, most_products / (block.n_out * block.n_in));
        } else {
            block.source = span();
            block.first = fields_.count(0, node_size);
            block.n_in = block.source.size;
            block.n_places = 1;
            block.n_out = block.kind == FASTINV_DENSE ? fields_.count(1, node_size) : block.n_in;
            require(block.first + block.n_out <= node_size);
        }
        const size_t n_weights = block.kind == FASTINV_DIAGONAL ? block.n_in : block.n_out * block.n_in;
        require((n_products_ += n_weights * block.n_places) <= most_products);
        block.weights = weights(is_sparse ? block.n_places : n_weights);
        if (has_places) {
            block.reads = positions(block.n_places * block.n_in, block.source.size);
            block.writes = positions(block.n_places * block.n_out, node_size);
            for (size_t p = 0; is_sparse && p < block.n_places; ++p)
                require(block.reads[p] >= 0 && block.writes[p] >= 0);
        }
        return block;
    }

    fastinv_span span() {
        const size_t node = fields_.count(0, sizes_.size() - 1), start = fields_.count(0, sizes_[node] - 1);
        return {node, start, fields_.count(1, sizes_[node] - start)};
    }

    fastinv_activation activation(fastinv_shape &shape) {
        const fastinv_activation activation = read_activation(fields_);
        require(fastinv_activation_shape(activation, shape));
        return activation;
    }

    fastinv_field bias() {
        const fastinv_field field = fields_.any();
        require(field.size > 0 && field.size <= most_width && are_finite(field.values, field.size));
        return field;
    }

    const double *weights(size_t count) {
        const double *const values = fields_.array(count);
        size_t &checked = checked_weights_[values];
        if (checked < count) require(are_finite(values, checked = count));
        return values;
    }

    const int32_t *positions(size_t count, size_t node_size) {
        const double *const values = fields_.array(count);
        std::vector<int32_t> &converted = positions_[{values, count, node_size}];
        converted.reserve(count);
        for (size_t k = converted.size(); k < count; ++k) {
            require(values[k] >= -1 && values[k] < double(node_size) && values[k] == int32_t(values[k]));
            converted.push_back(int32_t(values[k]));
        }
        return converted.data();
    }

    fastinv_scaling scaling(size_t width) {
        const fastinv_scaling scaling{fields_.finite(width), fields_.finite(width)};
        for (size_t i = 0; i < width; ++i) require(scaling.scale[i] != 0);
        return scaling;
    }

    Fields &fields_;
    std::vector<fastinv_layer> layers_;
    std::vector<fastinv_node> nodes_;
    std::vector<fastinv_block> blocks_;
    std::vector<fastinv_head> heads_;
    std::vector<size_t> sizes_;  // of the input and the nodes so far
    uint64_t n_products_ = 0;

    // Arrays may be shared, and are checked once.
    std::map<const double *, size_t> checked_weights_;
    std::map<std::tuple<const double *, size_t, size_t>, std::vector<int32_t>> positions_;
};

}  // namespace

OwnedNetwork read_network(Fields &fields, const fastinv_isa *isa, fastinv_dtype dtype, fastinv_quantity quantity) {
    return make_network(*isa, NetworkDescription(fields).spec, dtype, quantity);
}

template <class Spec> OwnedStage read_prover(Fields &fields, const fastinv_goal &goal) {
    const size_t n = goal.network->n_inputs, m = goal.network->n_outputs;
    const fastinv_prover_spec scales{fields.array(m), fields.number(), fields.number()};
    const NetworkDescription network(fields);
    require(network.n_inputs == n && network.n_outputs == m && network.has_bounds);
    return make_stage(goal, Spec{ProverSpec{network.spec, scales}});
}

template OwnedStage read_prover<ProverSpec>(Fields &, const fastinv_goal &);
template OwnedStage read_prover<BoxTreeSpec>(Fields &, const fastinv_goal &);

}  // namespace fastinv
