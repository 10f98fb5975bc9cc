"""The fused kernel for one trial over a finite list of hypotheses: update beliefs, then respond.

A belief is stored as the term weights of `log_weights.pxd`. These are α-weighted counts of each
category, so the state does not grow with the number of hypotheses. `dense_log_weights` holds the
evidence that has no such form: neighbors' responses, update noise and custom likelihoods.
"""
import numpy as np

from cython.view cimport contiguous
from libc.math cimport INFINITY, copysign, fabs

from boundedbayes._kernels.common.budget cimport solve_budget_alpha
from boundedbayes._kernels.common.response_sampling cimport ResponseSampler, sample_response_tile
from boundedbayes._kernels.common.simd cimport (
    LANES, RestrictRow, align_scratch, dispatched, fill_row, load_row, max_double, prefetch_row,
    store_row, view_row,
)
from boundedbayes._kernels.common.social_messages cimport (
    NeighborEvidence, add_neighbor_log_likelihood, count_independent_lanes,
    store_outgoing_responses,
)
from boundedbayes._kernels.common.tempering cimport (
    Softmax, compute_divergence, compute_softmax, temper_log_weight,
)
from boundedbayes._kernels.common.validation cimport validate_output_rows, validate_shape
from boundedbayes._kernels.finite.log_weights cimport (
    MIN_WEIGHT, LogWeightTerms, TermWeights, compute_log_weights, mark_eliminated,
)
from boundedbayes._kernels.finite.multinomial cimport MultinomialDraws, draw_count_tile

# With β > 1 the weights grow exponentially. β is no longer applied above this prior weight, where
# the belief is already numerically certain and nothing has overflowed.
cdef double MAX_PRIOR_WEIGHT = 1e90


cdef class FiniteUpdate:
    """The arrays of one trial for a chunk of agents, which are the last axis of each array.

    The state is updated in place: `category_weights` (categories, agents), and optionally
    `prior_weight` and `dense_log_weights` (hypotheses, agents). The evidence is `counts`
    (categories, agents; an array or `MultinomialDraws`), and optionally `log_likelihood`
    (hypotheses, agents) and `neighbor_evidence`. `alpha_or_budget` is the KL budget if
    `is_budgeted`, and otherwise α. `log_odds_noise` is added to the first hypothesis's log weight.
    `outputs` maps any of alpha, kl, belief, log_odds and llr to an array.
    """

    cdef LogWeightTerms terms
    cdef MultinomialDraws draws
    cdef double[::1] prior_weight
    cdef double[:, ::contiguous] category_weights, dense_log_weights
    cdef const double[:, :] counts, log_likelihood
    cdef const double[:] alpha_or_budget, beta, forgetting, log_odds_noise
    cdef double[::1] alpha, kl, belief, log_odds, llr
    cdef bint is_budgeted, has_neighbors, has_lazy_counts
    cdef NeighborEvidence neighbor_evidence
    cdef ResponseSampler sampler
    cdef Py_ssize_t agent_count, hypothesis_count, category_count, first_invalid_agent

    def __cinit__(
        self, LogWeightTerms terms not None, category_weights not None, counts not None,
        alpha_or_budget not None, ResponseSampler sampler not None, dict outputs not None, *,
        bint is_budgeted=False, prior_weight=None, dense_log_weights=None, log_likelihood=None,
        beta=None, forgetting=None, log_odds_noise=None, NeighborEvidence neighbor_evidence=None,
    ):
        self.terms, self.sampler = terms, sampler
        self.category_weights, self.prior_weight = category_weights, prior_weight
        self.dense_log_weights, self.log_likelihood = dense_log_weights, log_likelihood
        self.has_lazy_counts = isinstance(counts, MultinomialDraws)
        self.draws, self.counts = (counts, None) if self.has_lazy_counts else (None, counts)
        self.alpha_or_budget, self.is_budgeted = alpha_or_budget, is_budgeted
        self.beta, self.forgetting, self.log_odds_noise = beta, forgetting, log_odds_noise
        self.neighbor_evidence = neighbor_evidence
        self.has_neighbors = neighbor_evidence is not None
        self.alpha, self.kl = outputs.get("alpha"), outputs.get("kl")
        self.belief, self.log_odds = outputs.get("belief"), outputs.get("log_odds")
        self.llr = outputs.get("llr")
        self.agent_count = len(alpha_or_budget)
        self.hypothesis_count, self.category_count = terms.table.shape[0], terms.category_count

        cdef tuple agent_shape = (self.agent_count,)
        cdef tuple category_shape = (self.category_count, self.agent_count)
        cdef tuple hypothesis_shape = (self.hypothesis_count, self.agent_count)
        validate_shape("category_weights", category_weights, category_shape)
        validate_shape("counts", counts, category_shape)
        validate_shape("dense_log_weights", dense_log_weights, hypothesis_shape)
        validate_shape("log_likelihood", log_likelihood, hypothesis_shape)
        validate_shape("prior_weight", prior_weight, agent_shape)
        validate_shape("beta", beta, agent_shape)
        validate_shape("forgetting", forgetting, agent_shape)
        validate_shape("log_odds_noise", log_odds_noise, agent_shape)
        validate_output_rows(outputs, self.agent_count)
        sampler.validate_predictive_shape(self.agent_count, self.hypothesis_count)
        self.validate_dependent_arguments()

    cdef validate_dependent_arguments(self):
        if self.beta is not None and self.prior_weight is None:
            raise ValueError("beta requires prior_weight")
        if self.dense_log_weights is None and (
            self.log_likelihood is not None or self.log_odds_noise is not None or self.has_neighbors
        ):
            raise ValueError(
                "log_likelihood, log_odds_noise and neighbor_evidence require dense_log_weights"
            )
        if self.has_neighbors and self.neighbor_evidence.agent_count != self.agent_count:
            raise ValueError(
                f"neighbor_evidence has {self.neighbor_evidence.agent_count} agents; "
                f"expected {self.agent_count}"
            )
        if self.has_neighbors and self.sampler.response is None:
            raise ValueError("neighbor_evidence requires a sampler with the output 'response'")

    def update_beliefs(self):
        """Run the trial. Return the first agent with every hypothesis eliminated, or -1."""
        # The rows of `Workspace`, and one for alignment.
        cdef Py_ssize_t row_count = 7 * self.hypothesis_count + 3 * self.category_count + 3
        cdef double[::1] scratch = np.empty(row_count * LANES)
        self.first_invalid_agent = -1
        with nogil:
            process_tiles(self, align_scratch(&scratch[0]))
        return self.first_invalid_agent


cdef struct Workspace:
    # [hypothesis, LANES]
    double* posterior
    double* log_posterior
    double* log_prior  # the belief before this trial's update
    double* log_likelihood
    double* scratch
    double* dense_log_weights  # NULL if there is no such state, as is the next
    double* dense_log_likelihood
    # A full tile's `weights` point into the state, and a partial tile's into `padded_weights`.
    TermWeights weights, counts
    # [category, LANES]
    double* padded_weights
    double* thresholds
    Softmax prior_softmax


cdef inline void scale_weights(RestrictRow weights, const double* factor) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(LANES):
        weights[i] = max_double(weights[i] * factor[i], MIN_WEIGHT if weights[i] > 0.0 else 0.0)


cdef inline void add_counts(
    RestrictRow weights, const double* counts, const double* alpha
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(LANES):
        weights[i] += max_double(alpha[i], MIN_WEIGHT) * counts[i]


cdef inline void scale_evidence(
    FiniteUpdate update, TermWeights* weights, double* dense_log_weights, const double* factor
) noexcept nogil:
    cdef Py_ssize_t row, i
    for row in range(update.category_count):
        scale_weights(weights.categories + row * weights.stride, factor)
    for row in range(update.hypothesis_count if dense_log_weights != NULL else 0):
        for i in range(LANES):
            dense_log_weights[row * LANES + i] = temper_log_weight(
                dense_log_weights[row * LANES + i], factor[i]
            )


cdef inline void apply_beta(
    FiniteUpdate update, TermWeights* weights, double* dense_log_weights, double* beta
) noexcept nogil:
    cdef double[LANES] magnitude  # a prior weight is negative where it holds an agent's log-odds
    cdef Py_ssize_t i
    for i in range(LANES):
        magnitude[i] = fabs(weights.prior[i])
        beta[i] = 1.0 if (magnitude[i] > MAX_PRIOR_WEIGHT) & (beta[i] > 1.0) else beta[i]
    scale_weights(magnitude, beta)
    for i in range(LANES):
        weights.prior[i] = copysign(magnitude[i], weights.prior[i])
    scale_evidence(update, weights, dense_log_weights, beta)


cdef inline void load_tile(
    FiniteUpdate update, Workspace* tile, Py_ssize_t start, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t row
    if update.prior_weight is not None:
        load_row(tile.weights.prior, &update.prior_weight[start], sizeof(double), width)
    if update.has_lazy_counts:
        draw_count_tile(update.draws, tile.counts.categories, tile.thresholds, start, width)
    tile.weights.categories, tile.weights.stride = tile.padded_weights, LANES
    if width == LANES and update.category_count:
        tile.weights.categories = &update.category_weights[0, start]
        tile.weights.stride = update.category_weights.strides[0] // <Py_ssize_t>sizeof(double)
    for row in range(update.category_count):
        if width == LANES:
            prefetch_row(&update.category_weights[row, start])
        else:
            load_row(
                tile.padded_weights + row * LANES, &update.category_weights[row, start],
                sizeof(double), width,
            )
        if not update.has_lazy_counts:
            load_row(
                tile.counts.categories + row * LANES, &update.counts[row, start],
                update.counts.strides[1], width,
            )
    for row in range(update.hypothesis_count if tile.dense_log_weights != NULL else 0):
        load_row(
            tile.dense_log_weights + row * LANES, &update.dense_log_weights[row, start],
            sizeof(double), width,
        )
        if update.log_likelihood is not None:
            load_row(
                tile.dense_log_likelihood + row * LANES, &update.log_likelihood[row, start],
                update.log_likelihood.strides[1], width,
            )
        else:
            fill_row(tile.dense_log_likelihood + row * LANES, 0.0)
    if update.has_neighbors:
        add_neighbor_log_likelihood(
            update.neighbor_evidence, tile.dense_log_likelihood, update.hypothesis_count, start,
            width,
        )


cdef inline void update_tile(
    FiniteUpdate update, Workspace* tile, Py_ssize_t start, Py_ssize_t width
) noexcept nogil:
    """Apply forgetting, solve for α if there is a budget, apply β, and add the evidence."""
    cdef double[LANES] parameter_buffer, solved_alpha, factor, max_log_likelihood
    cdef const double* finite_maximum
    cdef const double* alpha_or_budget = view_row(
        parameter_buffer, &update.alpha_or_budget[start], update.alpha_or_budget.strides[0], width
    )
    cdef const double* alpha = alpha_or_budget
    cdef Py_ssize_t row, i, hypothesis_count = update.hypothesis_count
    if update.forgetting is not None:
        load_row(factor, &update.forgetting[start], update.forgetting.strides[0], width)
        for i in range(LANES):
            factor[i] = 1.0 - factor[i]
        scale_evidence(update, &tile.weights, tile.dense_log_weights, factor)
    if update.is_budgeted or update.kl is not None:
        compute_log_weights(
            update.terms, &tile.weights, tile.dense_log_weights, tile.log_prior,
            tile.prior_softmax.maximum,
        )
    if update.kl is not None and not update.is_budgeted:
        compute_softmax(tile.log_prior, tile.posterior, hypothesis_count, &tile.prior_softmax)
    if update.is_budgeted or update.llr is not None:
        compute_log_weights(
            update.terms, &tile.counts, tile.dense_log_likelihood, tile.log_likelihood,
            max_log_likelihood,
        )
        mark_eliminated(update.terms, tile.log_likelihood, hypothesis_count)
    if update.llr is not None:
        store_log_odds(&update.llr[start], tile.log_likelihood, width)
    if update.is_budgeted:
        mark_eliminated(update.terms, tile.log_prior, hypothesis_count)
        finite_maximum = NULL if can_eliminate_hypotheses(update, tile) else &max_log_likelihood[0]
        solve_budget_alpha(
            tile.log_prior, &tile.prior_softmax, tile.log_likelihood, tile.scratch,
            hypothesis_count, finite_maximum, alpha_or_budget, solved_alpha,
        )
        alpha = solved_alpha
    if update.alpha is not None:
        store_row(&update.alpha[start], alpha, width)

    if update.beta is not None:
        load_row(factor, &update.beta[start], update.beta.strides[0], width)
        apply_beta(update, &tile.weights, tile.dense_log_weights, factor)
    for row in range(update.category_count):
        add_counts(
            tile.weights.categories + row * tile.weights.stride,
            tile.counts.categories + row * LANES, alpha,
        )
    for row in range(hypothesis_count if tile.dense_log_weights != NULL else 0):
        for i in range(LANES):
            tile.dense_log_weights[row * LANES + i] += temper_log_weight(
                tile.dense_log_likelihood[row * LANES + i], alpha[i]
            )


cdef inline bint can_eliminate_hypotheses(FiniteUpdate update, Workspace* tile) noexcept nogil:
    return update.terms.has_zero_probability or tile.dense_log_weights != NULL


cdef inline void store_log_odds(
    double* output, const double* log_weights, Py_ssize_t width
) noexcept nogil:
    cdef double[LANES] log_odds
    cdef Py_ssize_t i
    for i in range(LANES):
        log_odds[i] = log_weights[i] - log_weights[LANES + i]
    store_row(output, log_odds, width)


cdef inline void compute_posterior(
    FiniteUpdate update, Workspace* tile, Softmax* softmax, Py_ssize_t start, Py_ssize_t width
) noexcept nogil:
    """Fill `tile.posterior` and `softmax`. KL is measured before `log_odds_noise` is added."""
    cdef double[LANES] values
    cdef Py_ssize_t i, pass_index
    cdef bint needs_kl = update.kl is not None, has_noise = update.log_odds_noise is not None
    cdef double* log_posterior = tile.log_posterior if needs_kl else tile.posterior
    # Pass 0 is without noise and pass 1 with it. A loop keeps a single inlined copy of the body.
    for pass_index in range(1 if has_noise and not needs_kl else 0, 2 if has_noise else 1):
        if pass_index == 1:
            load_row(values, &update.log_odds_noise[start], update.log_odds_noise.strides[0], width)
            for i in range(LANES):
                tile.dense_log_weights[i] += values[i]
        compute_log_weights(
            update.terms, &tile.weights, tile.dense_log_weights, log_posterior, softmax.maximum
        )
        if update.log_odds is not None:
            mark_eliminated(update.terms, log_posterior, 2)
            store_log_odds(&update.log_odds[start], log_posterior, width)
        compute_softmax(log_posterior, tile.posterior, update.hypothesis_count, softmax)
        if needs_kl and pass_index == 0:
            compute_divergence(
                tile.posterior, log_posterior, softmax, tile.log_prior, &tile.prior_softmax,
                update.hypothesis_count, values,
            )
            store_row(&update.kl[start], values, width)
    for i in range(width if can_eliminate_hypotheses(update, tile) else 0):
        if softmax.maximum[i] == -INFINITY and update.first_invalid_agent < 0:
            update.first_invalid_agent = start + i


cdef inline void multiply_rows(
    RestrictRow product, const double* left, const double* right
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(LANES):
        product[i] = left[i] * right[i]


cdef inline void store_tile(
    FiniteUpdate update, Workspace* tile, Softmax* softmax, Py_ssize_t start, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t row, i
    if update.prior_weight is not None:
        store_row(&update.prior_weight[start], tile.weights.prior, width)
    for row in range(update.category_count if width < LANES else 0):
        store_row(&update.category_weights[row, start], tile.padded_weights + row * LANES, width)
    for row in range(update.hypothesis_count if tile.dense_log_weights != NULL else 0):
        store_row(
            &update.dense_log_weights[row, start], tile.dense_log_weights + row * LANES, width
        )
    if update.belief is not None and width == LANES:
        prefetch_row(&update.belief[start])
        multiply_rows(&update.belief[start], tile.posterior, softmax.scale)
    elif update.belief is not None:
        for i in range(width):
            update.belief[start + i] = tile.posterior[i] * softmax.scale[i]


cdef inline void initialize_workspace(
    FiniteUpdate update, Workspace* tile, double* memory
) noexcept nogil:
    cdef Py_ssize_t hypothesis_tile_size = update.hypothesis_count * LANES
    cdef Py_ssize_t category_tile_size = update.category_count * LANES
    cdef bint is_dense = update.dense_log_weights is not None
    tile.weights.prior = memory
    tile.padded_weights = memory + 2 * LANES
    tile.counts = TermWeights(memory + LANES, tile.padded_weights + category_tile_size, LANES)
    tile.thresholds = tile.padded_weights + 2 * category_tile_size
    tile.posterior = tile.padded_weights + 3 * category_tile_size
    tile.log_posterior = tile.posterior + hypothesis_tile_size
    tile.log_prior = tile.posterior + 2 * hypothesis_tile_size
    tile.log_likelihood = tile.posterior + 3 * hypothesis_tile_size
    tile.scratch = tile.posterior + 4 * hypothesis_tile_size
    tile.dense_log_weights = tile.posterior + 5 * hypothesis_tile_size if is_dense else NULL
    tile.dense_log_likelihood = tile.posterior + 6 * hypothesis_tile_size if is_dense else NULL
    fill_row(tile.weights.prior, 1.0)
    fill_row(tile.counts.prior, 0.0)


cdef dispatched process_tiles(FiniteUpdate update, double* memory) noexcept nogil:
    cdef Py_ssize_t width, start = 0
    cdef Softmax softmax
    cdef Workspace tile
    initialize_workspace(update, &tile, memory)
    while start < update.agent_count:
        width = min(LANES, update.agent_count - start)
        if update.has_neighbors:
            width = count_independent_lanes(update.neighbor_evidence, start, width)
        load_tile(update, &tile, start, width)
        update_tile(update, &tile, start, width)
        compute_posterior(update, &tile, &softmax, start, width)
        store_tile(update, &tile, &softmax, start, width)
        sample_response_tile(
            update.sampler, tile.posterior, &softmax, tile.scratch, update.hypothesis_count, start,
            width,
        )
        if update.has_neighbors:
            store_outgoing_responses(
                update.neighbor_evidence, &update.sampler.response[0], start, width
            )
        start += width
