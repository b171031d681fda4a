"""Choosing the members that a fit averages. They differ in their crosses, and in their random draws."""

from itertools import cycle, islice
from typing import Any, NamedTuple

from plboost.training.tuning.crosses import Proposer
from plboost.training.tuning.search import Search
from plboost.training.tuning.trials import Curve

_MARGIN = 0.04  # a candidate whose loss is so much above the best one's only drags the mean down


class Members(NamedTuple):
    changes: list[dict[str, Any]]  # to the options
    pace: float  # their best rounds, over those of the model without crosses


def proposer_of(search: Search) -> Proposer:
    trials, run = search.trials, search.curve.runs[0]
    return Proposer(run.forest(), trials.held(0), search.params, len(run.scores), trials.n_threads)


def propose_members(search: Search) -> list[dict[str, Any]]:
    """Apart from the one without crosses."""
    if "crosses" in search.params.given:
        return []
    proposer = proposer_of(search)
    shared = proposer.category_pairs(search.trials.objective, search.curve.runs[0].scores)
    proposed = [own + shared for own in (proposer.pairs(), proposer.sums()) if own] or [shared]
    return [{"crosses": own} for own in proposed if own]


def choose_members(search: Search, proposed: list[dict[str, Any]], n_members: int) -> Members:
    """Crosses are kept if the mean with them beats the model without, and each is near the best of them."""
    sizes = search.sizes()
    tried: list[tuple[dict[str, Any], Curve]] = [({}, plain := search.curve)]
    tried += zip(proposed, search.curves([*proposed, *sizes[:1]], sizes[1:2]), strict=False)
    tried.sort(key=lambda each: each[1].loss)
    least = tried[0][1]
    kept = [(change, curve) for change, curve in tried if curve.distance <= least.distance * (1 + _MARGIN)]
    kept = kept[:n_members]
    if search.trials.loss_of_mean([curve for _, curve in kept]) >= search.trials.loss_of_mean([plain]):
        kept = [({}, plain)]
    kept = list(islice(cycle(kept), n_members))
    pace = sum(curve.n_rounds for _, curve in kept) / n_members / plain.n_rounds
    return Members([change for change, _ in kept], pace)
