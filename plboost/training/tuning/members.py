"""Choosing the members that a fit averages. They differ in their crosses, and in their random draws."""

from itertools import cycle, islice
from typing import NamedTuple

from plboost.numerics.hashing import digest
from plboost.training.tuning.crosses import Proposer
from plboost.training.tuning.search import Change, Search
from plboost.training.tuning.trials import Curve

_FOLDS = 0.5  # the share that judges candidates: a mean forgives a wrong choice
_MARGIN = 0.04  # a candidate whose loss is so much above the best one's only drags the mean down
_LEAST_GAIN = 0.001  # of the loss; less is not worth a model that is harder to read


class Members(NamedTuple):
    changes: list[Change]
    pace: float  # their best rounds, over those of the search's curve


def choose_members(search: Search, others: list[Change], n_members: int, n_generations: int) -> Members:
    """Candidates are kept if their mean beats the plain model, and each is near the best of them.

    The best of a generation proposes the next one's crosses: its slopes are smoother than the plain model's.
    """
    (parent,) = (plain,) = search.curves([{}], search.sizes()[:1], _FOLDS)
    tried, ahead = [(Change(), plain)], search.sizes()[:2]
    for generation in range(n_generations):
        proposed = _propose(search, parent, generation) + ([] if generation else others)
        if new := [each for each in proposed if all(each != change for change, _ in tried)]:
            tried += zip(new, curves := search.curves(new, ahead, _FOLDS), strict=True)
            parent = min(curves, key=lambda curve: curve.loss)
    tried.sort(key=lambda each: each[1].loss)
    kept = [each for each in tried if each[1].distance <= tried[0][1].distance * (1 + _MARGIN)][:n_members]
    gain = search.trials.loss_of_mean([plain]) - search.trials.loss_of_mean([curve for _, curve in kept])
    kept = list(islice(cycle(kept if gain > _LEAST_GAIN * plain.distance else [({}, plain)]), n_members))
    if all("crosses" in change for change, _ in kept):  # the plain model may need large trees that these do not
        search.follow(kept[0][0])
        plain = kept[0][1]
    pace = sum(curve.n_rounds for _, curve in kept) / n_members / plain.n_rounds
    return Members([change for change, _ in kept], pace)


def guess_members(search: Search, n_members: int) -> Members:
    """Without a trial. Where crosses do harm, the plain member makes up for it."""
    if n_members == 1 or search.is_short or "crosses" in search.params.given:
        return Members([{}], 1.0)
    sums = proposer_of(search, search.curve).sums(digest(search.params.seed, 0))
    return Members([{}, {"crosses": sums} if sums else {}], 1.0)


def proposer_of(search: Search, curve: Curve) -> Proposer:
    trials, run = search.trials, curve.runs[0]
    return Proposer(run.forest(), trials.held(0), search.params, len(run.scores), trials.n_threads)


def _propose(search: Search, parent: Curve, generation: int) -> list[Change]:
    if "crosses" in search.params.given:
        return []
    proposer, key = proposer_of(search, parent), digest(search.params.seed, generation)
    families = [proposer.pairs(), proposer.sums(key)]
    if generation:
        families.append(proposer.differences() if generation == 1 else proposer.rotation(key))
    shared = proposer.category_pairs(search.trials.objective, search.curve.runs[0].scores)
    return [{"crosses": each} for each in [own + shared for own in families if own] or [shared] if each]
