/* The boundary between the core and its two clients: the Cython bridge, and the driver.
 *
 * It follows the rules of fastinv.h for workspaces and arrays. Its symbols are not exported, and may change.
 */
#pragma once

#include "fastinv.h"

/* Python describes a network or a part of a plan as a list of these. A number is a field of size 1. */
struct fastinv_field {
    const double *values;
    size_t size;
};

/* ---- Instruction paths ---- */

struct fastinv_isa;

/* The paths that this processor can run, fastest first; NULL past the last. */
const fastinv_isa *fastinv_isa_at(size_t index);

/* ---- Activations ---- */

struct fastinv_activation {
    int kind; /* an index for fastinv_activation_at */
    double parameters[2];
};

struct fastinv_activation_info {
    const char *name;
    const char *parameter_names[2]; /* NULL where unused */
    double defaults[2];
};

/* NULL past the last kind. */
const fastinv_activation_info *fastinv_activation_at(size_t kind);

struct fastinv_shape {
    double low, high;   /* of the range */
    double lowest_at;   /* it falls before this and rises after; -infinity if it only rises; NaN if neither holds */
    double bends[2];    /* it is convex or concave before, between and after these */
    double kinks[2];    /* its slope jumps at those that are finite */
    int starts_at_zero; /* it has no value below zero */
    int has_pole;       /* it grows without limit toward zero, and has no value there */
    int is_piecewise_linear, is_periodic;
    int keeps_nonzero; /* where its argument is not zero, only underflow makes it zero */
    int fits_chain;    /* whether a chain's layer may have it */
    int is_link;       /* whether a graph's head may have it */
};

/* False for an unknown kind, and where the parameters are not allowed. */
bool fastinv_activation_shape(const fastinv_activation &activation, fastinv_shape &shape);

/* ---- Networks ---- */

struct fastinv_layer {
    size_t n_in, n_out;
    const double *weights; /* (n_out, n_in) */
    const double *bias;
    fastinv_activation activation;
};

/* user's value = offset + scale * network's value */
struct fastinv_scaling {
    const double *offset, *scale;
};

/* A graph, as fastinv/_graph/_nodes.py defines it. Node 0 is the input, and node k is nodes[k - 1]. */

struct fastinv_span {
    size_t node, start, size;
};

enum fastinv_block_kind { FASTINV_DENSE = 0, FASTINV_DIAGONAL = 1, FASTINV_STENCIL = 2, FASTINV_SPARSE = 3 };

/* A sparse block is a stencil of one weight, which differs from place to place. */
struct fastinv_block {
    fastinv_block_kind kind;
    fastinv_span source;   /* a stencil's is a whole node */
    size_t first;          /* 0 for a stencil */
    size_t n_out, n_in;    /* of the matrix */
    const double *weights; /* (n_out, n_in), or the diagonal. Blocks that share weights hold the same pointer. */
    size_t n_places;       /* 1, unless it is a stencil */
    const int32_t *reads, *writes; /* (n_places, n_in) and (n_places, n_out), for a stencil */
};

enum fastinv_operation {
    FASTINV_AFFINE = 0,
    FASTINV_MAP = 1,
    FASTINV_PRODUCT = 2,
    FASTINV_MAXIMUM = 3,
    FASTINV_NORM = 4,
    FASTINV_SOFTMAX = 5,
    FASTINV_NEAREST = 6 /* it has no rule for bounds */
};

struct fastinv_node {
    fastinv_operation operation;
    size_t size;
    const double *bias; /* affine */
    size_t n_blocks;
    const fastinv_block *blocks;
    fastinv_span source, other;  /* all others have a source; a product and a maximum have two */
    fastinv_activation function; /* map */
    size_t group;                /* norm and softmax */
    double epsilon;              /* norm and nearest */
    int centres, is_logarithm;
    size_t n_rows;             /* nearest */
    const double *rows, *caps; /* (n_rows, source.size), and one for each feature */
};

struct fastinv_head {
    fastinv_span source;
    fastinv_activation link;
};

struct fastinv_graph {
    size_t n_inputs, n_nodes, n_heads;
    const fastinv_node *nodes;
    const fastinv_head *heads;
};

/* A chain of layers, or else, with no layers, a graph. */
struct fastinv_network_spec {
    size_t n_layers;
    const fastinv_layer *layers;
    fastinv_scaling input, output;
    fastinv_graph graph;
};

struct fastinv_network;
/* The last is only for a model, which then gives Jacobians and also the gradients of graph/pullback.hpp. */
enum fastinv_quantity { FASTINV_VALUES = 0, FASTINV_JACOBIANS = 1, FASTINV_GRADIENTS = 2 };

/* Packs a copy of a network for computing one quantity in one dtype, from the fields that
 * fastinv/_graph/_fields.py lists. */
fastinv_error fastinv_network_read(const fastinv_isa *isa, size_t n_fields, const fastinv_field *fields,
                                   fastinv_dtype dtype, fastinv_quantity quantity, fastinv_network **network);

/* norms[b * stride + r] = |f(centre + betas[b] * ray r, normalised) - origin| */
struct fastinv_sweep {
    size_t n_rays, n_betas, stride;
    const void *rays;
    const double *betas, *centre, *origin; /* the origin may be NULL */
    void *norms;
};

/* ---- Inversion ---- */

/* A batch passes through stages. The first is the closed form or the screen; each later one works on
 * the rows that are still open and keeps, for each, the closest point found by any stage. */

/* A box of a proof, in the network's units; fastinv/_proofs/_tree.py explains the parts. Boxes count from 0. */
struct fastinv_proved_box {
    int64_t parent; /* -1 for the root, which starts the proof afresh */
    int is_upper;
    int64_t split; /* of its parent, at `point` */
    int64_t draft; /* that holds its choices, or -1 */
    double point, bound;
    int has_cost, has_slopes;
    size_t n_inputs, n_directed;
    const double *whole, *shrunk;           /* lower ends, then upper ends; only the root has the first */
    const double *direction, *anchor, *cut; /* the last two may be NULL */
};

enum { FASTINV_MOST_DRAFTS = 512 };

/* The choices of bounds/recorder.hpp wait in drafts until their box is added. Threads may write to different ones. */
struct fastinv_proof {
    void (*clear)(fastinv_proof *self, size_t draft);
    void (*choose)(fastinv_proof *self, size_t draft, size_t kind, size_t place, double value);
    size_t (*add)(fastinv_proof *self, const fastinv_proved_box *box); /* returns its number */
};

/* For the stages of a fit. They take float64 measurements as targets, and leave costs in `distance`. */
struct fastinv_fit {
    /* One over each output's noise; or under another law than the normal, 1 unless the channel counts for less.
     * A measurement that is NaN is left out. */
    fastinv_per_row weights;
    int is_bare;           /* the weights are only in proportion to that, so shared errors and priors are left out */
    fastinv_per_row prior; /* as in a request */
    /* (n_rows): how much of a prior on shared inputs alone each row bears; or NULL for all */
    const double *prior_share;
    double *shared;        /* (n_rows, n_factors): the errors that the outputs share, as fitted */
    double *variance;      /* (n_rows, n_inputs) */
    double *covariance;    /* (n_rows, n_inputs, n_inputs), or NULL */
    double *unseen;        /* (n_rows, n_inputs): nearly 1 for an input that takes no degree of freedom, or else 0 */
    double *prior_gains;   /* (n_rows, n_priors): the root of each prior's curvature along its form */
    double *coupling;      /* see CouplingSpec and SharedStepSpec */
    int ignores_bounds;    /* for the coupling: whether inputs on a bound follow the shared ones too */
    const double *to_beat; /* or NULL. A fit that stays above its row's need not be exact. */
};

enum fastinv_sampled { FASTINV_NOT_SAMPLED, FASTINV_NEEDS_FLOAT64, FASTINV_DOUBTED, FASTINV_TRUSTED };
enum { FASTINV_MOST_MODES = 6 };

/* What a sampler is asked about its one row, and what it finds. */
struct fastinv_sampling {
    size_t n_optima, n_draws;
    const double *optima; /* (n_optima, n_inputs), the best first */
    uint64_t key;         /* of the row's random numbers */
    int has_unknown_noise, may_be_easy, is_worth_effort;
    const size_t *prior_inputs; /* the input that each prior is about; or more, if it reads several */
    /* Input i is a category if it has flags, from level_starts[i] up to the next: whether each level is allowed. */
    const size_t *level_starts;
    const uint8_t *allowed_levels;

    double *mean, *deviation, *quantiles, *draws; /* as in an answer; each may be NULL */
    fastinv_sampled outcome;
    size_t n_passes;
    double effective_size, log_evidence; /* the second lacks the likelihood's constant */
};

struct fastinv_interrupt {
    int (*look)(fastinv_interrupt *self); /* sets has_happened, and returns it */
    int has_happened;
};

/* Within loose bounds, a row's tol is share * size, but at least the goal's tol and at most `widest`. For an output,
 * the size is the distance from `origin` to the target; for a constraint, the sum of its terms' magnitudes.
 * Each array is as long as the goal's tol. All are NULL where no bound is loose. */
struct fastinv_growth {
    const double *share, *origin, *widest;
};

/* Searches aim further inside a range's ends by `base`, plus `share` of the end's distance from `origin`.
 * No verdict depends on it. One value per output, in the user's units; all NULL for no margin. */
struct fastinv_margin {
    const double *base, *origin, *share;
};

/* What every stage is held to. */
struct fastinv_goal {
    fastinv_dtype dtype;            /* of targets and x */
    const fastinv_network *network; /* float64 values; must outlive the stage */
    const double *tol;              /* one per output, in the user's units, then one per constraint */
    const double *low, *high;       /* one per input; infinite where open */
    /* least <= matrix x <= most, in the user's units. The searches treat these as further outputs. */
    size_t n_constraints;
    const double *matrix, *least, *most;
    fastinv_growth growth;
};

struct fastinv_search;

struct fastinv_batch {
    size_t n_rows;
    const void *targets; /* (n_rows, n_outputs) */
    /* Both, where `targets` is NULL. Equal ends are met within tol; others hold exactly. Not for the closed form. */
    fastinv_per_row least, most;
    fastinv_per_row low, high;           /* both or neither; they replace the goal's */
    fastinv_per_row sum_least, sum_most; /* both or neither; they replace the ends of the goal's constraints */
    /* Both or neither: the boxes that proofs must cover, where searches keep to a corner of them. */
    fastinv_per_row proof_low, proof_high;
    fastinv_per_row x0, near;
    const fastinv_search *search; /* for the solver; the stages of a fit take its max_iter and its attempts */
    size_t proof_budget;          /* boxes for one row */
    int is_unchecked;             /* for the closed form */
    int explores;                 /* for the descent: whether to look for other valleys first */
    int may_leave_branch;         /* likewise: whether its first step may be a long one */
    fastinv_margin margin;

    void *x;          /* (n_rows, n_inputs) */
    uint8_t *status;  /* fastinv_status */
    double *residual; /* only an unchecked closed form does without */
    int16_t *layer;   /* whose inverse activation's domain was left, or -1 */

    /* The closed form uses none of these. */
    fastinv_trace *trace;
    double *distance; /* the sum of (miss / the goal's tol)^2: what "closest" means */
    fastinv_fit fit;
    fastinv_sampling *sampling;
    fastinv_proof *proof;         /* NULL, unless the batch has one row */
    fastinv_interrupt *interrupt; /* or NULL. After it, a stage hands in what it has, and leaves the rest undone. */
    /* For FASTINV_COST_CALLBACK: fills the costs and gradients of n_points inputs, and returns 0 to go on. */
    int (*cost)(void *context, size_t n_points, const double *x, double *costs, double *gradients);
    void *context;
};

struct fastinv_stage;

/* One step of the closed form: undo `affine.activation`, then apply the weights and the bias. */
struct fastinv_inverse_step {
    fastinv_layer affine;
    int layer; /* the network's layer that the activation belongs to */
};

/* The network as the solver sees it. */
struct fastinv_model {
    const fastinv_network *network; /* Jacobians, on standardised inputs; must outlive its users */
    fastinv_scaling units;          /* from standardised inputs to the user's */
    int units_are_guessed;          /* then a row's own box gives its units */
    /* Residuals are taken after the output activation, or else before it (softmax: in log-odds). */
    int after_activation;
    const double *weights, *centre; /* of the residuals' operands: the outputs, then the constraints */
    fastinv_layer constraints;      /* the goal's, on standardised inputs; n_out may be 0 */
};

/* Starting points, indexed by their outputs. */
struct fastinv_table;

/* Closest points of some targets that are out of reach, in groups that each keep to one part of the box. */
struct fastinv_boundary {
    size_t n_groups, group_size; /* the first is a multiple of 16 */
    const float *points;         /* (group_size, n_groups, n_inputs), standardised */
    const float *values;         /* (group_size, the model's values, n_groups) */
};

enum fastinv_start {
    FASTINV_FROM_X0 = 0,
    FASTINV_FROM_NEAREST = 1,   /* the table's entry with about the nearest outputs */
    FASTINV_FROM_RANKED = 2,    /* entries by the length of their Newton step, and random points between them */
    FASTINV_FROM_NEAR_MISS = 3, /* the best point, also of rows not `within` that stopped with FASTINV_ROUNDING */
    FASTINV_FROM_BEST = 4,      /* the best point, also of unreachable rows */
    FASTINV_FROM_ANYWHERE = 5,  /* random points, also for unreachable rows but those with a point and no distance */
    FASTINV_FROM_BOUNDARY = 6   /* for the same rows, each group's nearest entry, and random points between them */
};

struct fastinv_search {
    fastinv_start start;
    const fastinv_table *table; /* for the starts that need one; built on the stage's model */
    const fastinv_boundary *boundary;
    uint32_t first_attempt, n_attempts;
    uint32_t random_every; /* for the starts that are ranked */
    uint32_t quorum;       /* if any, a row stops once so many attempts have ended at its least distance */
    uint32_t max_iter;     /* for one attempt */
    uint32_t most_steps;   /* for a row, over all stages so far */
    uint32_t patience;     /* steps without progress that end an attempt */
    double radius;         /* of the first step, in standardised units */
    double within;         /* rows whose distance is larger are passed over */
    double dead_zone;      /* the share of tol within which a miss costs nothing; if any, no margin is kept */
    double precision;      /* if any, a descent learns its curvature, and ends on gains below this share of its cost */
    int descends;          /* never goes uphill, and runs on to the closest point */
    int predicts;          /* hands in a step that should land within tol without evaluating it */
    int in_span;           /* for the shaped solver: steps take only a patch's directions */
    int keeps_x0;          /* likewise: an x0 that meets the target need not keep the relations */
    int takes_unfinished;  /* from a near miss: also the rows that stopped with FASTINV_MAX_ITER */
    const double *steps;   /* for a dive: one per input in the user's units, or 0 where it has none */
    uint64_t seed;
};

/* Where the training data lies, on standardised inputs; see search/data_shape.hpp. */
struct fastinv_data_shape {
    size_t n_points;          /* stand-ins for the data, within the box: 16 times a power of two */
    const double *points;     /* (n_points, n_inputs) */
    const double *patches;    /* the patch of each */
    const double *remoteness; /* a length that counts against each as a start */
    double reach;             /* of a step from one that stays near the data, in its patch's covariance */
    size_t n_patches, rank;   /* the first points are the patches' centres */
    const double *factors;    /* (n_patches, 1 + rank * n_inputs): the floor, then the directions */
    size_t n_relations;       /* |relations u - levels| <= slacks */
    const double *relations, *levels, *slacks;
    int begins_in_span;        /* whether the relations are many, or could not be told */
    const fastinv_layer *keys; /* this and the next are as for a table of the points */
    int with_jacobians;
};

/* A grid of local inverses; see search/inverse_cache.hpp. */
enum { FASTINV_MOST_KEYS = 3 };

struct fastinv_inverse_grid {
    fastinv_layer keys;   /* from the model's values to coordinates in which a cell is 2 wide */
    size_t reach, degree; /* the cells on each side of the middle one, and the degree of their polynomials */
    size_t n_nodes;       /* more than a polynomial has terms */
    const double *nodes;  /* (n_nodes, n_keys): where a cell is sampled, from its centre */
    size_t n_seeds;
    const double *seeds;             /* (n_seeds, n_inputs): standardised points of the box */
    const fastinv_data_shape *shape; /* or NULL. The inverses then lie along the data, and its points are the seeds. */
    uint32_t max_iter;
};

/* Room for all of a grid's local inverses, in the goal's dtype, and for their grades. */
struct fastinv_local_inverses {
    size_t n_cells, width;
    void *values; /* (n_cells, width) */
    uint8_t *grades;
};

enum fastinv_cost_kind {
    FASTINV_COST_DISTANCE = 0, /* half of (weights . d^2 + |rows d|^2), for d = u - near */
    FASTINV_COST_LINEAR = 1,   /* weights . u */
    FASTINV_COST_OUTPUT = 2,   /* sign times one of the model's values */
    FASTINV_COST_CALLBACK = 3,
    FASTINV_COST_L1 = 4 /* weights . |u - near|, in a box that near lies outside of in every input */
};

/* What the outputs and the cost are like: without kinks, with some, linear between their kinks, or that and folded by
 * layer upon layer of them. */
enum fastinv_surface { FASTINV_SMOOTH = 0, FASTINV_KINKED = 1, FASTINV_FACETED = 2, FASTINV_FOLDED = 3 };

/* Of the model's standardised inputs u. */
struct fastinv_cost {
    fastinv_cost_kind kind;
    const double *weights; /* one per input; positive for a distance */
    size_t n_rows;
    const double *rows; /* (n_rows, n_inputs) */
    size_t output;
    double sign;
    double floor; /* nothing is gained below it */
    uint32_t max_iter;
    fastinv_surface surface;
    const fastinv_model *rough_model; /* the model in float32, for the multistart; or NULL */
    uint64_t seed;
};

enum fastinv_noise_law { FASTINV_NORMAL_NOISE = 0, FASTINV_POISSON_NOISE = 1, FASTINV_RELATIVE_NOISE = 2 };

/* A normal, a log-uniform and a tabulated one lie between their two shapes. */
enum fastinv_prior_family {
    FASTINV_NORMAL = 0,
    FASTINV_LOGNORMAL = 1,
    FASTINV_GAMMA = 2,
    FASTINV_BETA = 3,
    FASTINV_STUDENT = 4,
    FASTINV_LOGUNIFORM = 5,
    FASTINV_TABULATED = 6
};

struct fastinv_prior {
    fastinv_prior_family family;
    const double *form; /* it is a distribution of form . x, in the user's units */
    size_t n_knots;
    const double *knots; /* (n_knots, 4): t, the cost, and the slope and curvature of half the cost */
};

struct fastinv_fit_spec {
    size_t n_factors;
    const double *factors; /* (n_outputs, n_factors), in the network's units */
    fastinv_noise_law law;
    /* One per output, in the user's units: of a relative noise; and the variance that any law but the normal adds. */
    const double *share, *floor, *variance;
    size_t n_priors;
    const fastinv_prior *priors;
    size_t n_shared;
    const size_t *shared; /* the inputs that the rows of a group have in common, rising */
};

struct fastinv_prover_spec {
    const double *weights; /* one per output: the scale of what its link takes, inverted */
    /* 0, or for a linear network: any z that is reachable within the constraints has such an input, in the network's
     * units, no larger than reach * (max |z| + shift). Used where no input has a bound. */
    double reach, shift;
};
