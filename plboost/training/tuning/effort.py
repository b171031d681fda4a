"""What each `effort` spends. docs/automatic.md gives the time and the loss of each."""

from typing import NamedTuple

from plboost.options.params import Params


class Effort(NamedTuple):
    tried_rows: int  # trials use a sample of so many rows, or a tenth of them if that is more
    trial_rate: float
    trial_rounds: int  # the most
    patience: int  # of a trial
    trees_per_trial: int  # a trial takes more folds until it has used so many trees
    held_out_rows: int  # or has scored so many rows
    searches: bool  # or else only the rounds and one larger size of tree are tried
    n_generations: int  # of crosses
    n_members: int
    averaged_rows: int  # beyond so many, averaging gains too little for its time
    rates: tuple[float, float]  # of a member, the least and the most
    n_rounds: int  # of a member; it is aimed at, within those rates
    n_bytes: float  # of the model; beyond so many it has fewer members, and then fewer rounds


EFFORTS = {
    "fast": Effort(50_000, 0.4, 100, 10, 0, 0, False, 0, 2, 100_000, (0.08, 0.35), 45, 25e6),
    "normal": Effort(400_000, 0.2, 600, 20, 300, 20_000, True, 1, 3, 200_000, (0.04, 0.125), 100, 25e6),
    "best": Effort(400_000, 0.2, 1000, 25, 500, 30_000, True, 3, 10, 10_000_000, (0.03, 0.1), 130, 100e6),
}


def most_members(params: Params, n_rows: int) -> int:
    """That a fit on so many rows will average."""
    if params.n_estimators or params.members:
        return params.n_members
    effort = EFFORTS[params.effort or "normal"]
    return effort.n_members if n_rows <= effort.averaged_rows else 1
