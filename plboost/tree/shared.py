"""Shared trees: one tree for all outputs, with a vector in each leaf.

The ordinary grower shapes the tree, on a few random projections of the gradients (Iosipoi and Vakhrushev, 2022).
Each leaf then takes Newton's step for each output, from exact sums over all of its rows.
"""

import math
from typing import NamedTuple

import numpy as np

from plboost.backends.protocol import PLANES, Projection, SharedBackend
from plboost.numerics.hashing import absorb
from plboost.numerics.single import to_single
from plboost.objectives.objective import Objective
from plboost.objectives.targets import Targets
from plboost.options.params import Params
from plboost.tree.grower import Shape
from plboost.tree.refit import Refitter, constrain

_MOST_BITS = 42  # of a row's rounded derivative
_MAX_EXPONENT = 900


class SharedTree(NamedTuple):
    """A `GrownTree` whose nodes have no values. Their gains and covers are means over the outputs."""

    nodes: np.ndarray
    sets: np.ndarray
    vectors: np.ndarray  # (leaves, outputs)


def shares_trees(params: Params, objective: Objective) -> bool:
    """With one output, the two strategies are the same."""
    return params.multi_strategy == "multi_output_tree" and objective.n_outputs > 1


def draw_projection(n_outputs: int, key: int, keeps_signs: bool) -> Projection:
    """The outputs are dealt evenly to the planes. Random signs keep those of a plane from cancelling each time."""
    if n_outputs <= PLANES:
        return Projection(np.arange(n_outputs), np.ones(n_outputs))
    hashes = np.full(n_outputs, key, np.uint64)
    absorb(hashes, np.arange(n_outputs))
    signs = np.ones(n_outputs) if keeps_signs else np.where(hashes & 1, -1.0, 1.0)
    return Projection(np.argsort(hashes, kind="stable") % PLANES, signs)


class VectorFitter:
    def __init__(self, objective: Objective, targets: Targets, params: Params, largest_leaf: float) -> None:
        self._objective, self._targets, self._params = objective, targets, params
        self._largest_leaf = math.inf if params.max_delta_step else largest_leaf
        self._bits = min(_MOST_BITS, 61 - targets.global_copies().bit_length())
        if targets.weights is not None and not targets.has_count_weights():  # these are applied before rounding
            self._bits -= math.frexp(max(targets.comm.allgather(targets.weights.max(initial=0))))[1]

    def fit(self, backend: SharedBackend, shape: Shape, refitter: Refitter | None) -> SharedTree:
        """Give vectors to the leaves of the tree that has just been shaped, and add them to the scores."""
        ((nodes, sets), tree, kept, monotone), n_outputs = shape, self._objective.n_outputs
        is_leaf = nodes["left"] < 0
        if refitter is None:
            values = self._newton(backend, shape)
        else:
            leaves, raw, targets = backend.find_leaves(tree, kept), backend.scores("train"), self._targets
            quantiles = (self._objective.refit_quantile(output) or 0.0 for output in range(n_outputs))
            values = np.array(
                [
                    refitter(own, targets.of_output(k), raw[k], nodes, leaves, monotone)
                    for k, own in enumerate(quantiles)
                ]
            )
        vectors = to_single(values.T[is_leaf])
        values.T[is_leaf] = vectors
        backend.add_vectors(values)
        nodes["value"], nodes["gain"], nodes["cover"] = 0.0, nodes["gain"] / n_outputs, nodes["cover"] / n_outputs
        return SharedTree(nodes, sets, vectors)

    def _newton(self, backend: SharedBackend, shape: Shape) -> np.ndarray:
        """The (outputs, nodes) values, of which only the leaves' count."""
        (nodes, _), tree, kept, monotone = shape
        params, exponents = self._params, self._bits - np.frexp(backend.largest_derivatives())[1]
        scales = np.ldexp(1.0, exponents.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
        sums, bound = backend.sum_leaves(tree, kept, scales), params.max_delta_step or math.inf
        grads, hessians = sums[..., 0] / scales[:, :1], np.maximum(sums[..., 1], 1) / scales[:, 1:]
        if params.reg_alpha:
            grads -= grads.clip(-params.reg_alpha, params.reg_alpha)
        with np.errstate(over="ignore"):  # a fit that diverges is reported at its end
            steps = -grads / (hessians + params.reg_lambda)
            if params.max_delta_step or monotone.any():
                for own in steps:
                    constrain(nodes, monotone, bound, own, np.empty((len(nodes), 2)))
            return (params.learning_rate * steps).clip(-self._largest_leaf, self._largest_leaf) + 0.0
