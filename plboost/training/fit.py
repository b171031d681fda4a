"""A fit, step by step."""

from plboost.model.ensemble import Ensemble, Record
from plboost.options import Options, thread_count
from plboost.training.binned import Binned
from plboost.training.boosting import Booster
from plboost.training.checkpoint import Checkpoint, State
from plboost.training.holdout import choose_binned
from plboost.training.prepared import Prepared
from plboost.training.problem import Problem, pose

_PATIENCE = 30
_HELD_OUT = 0.2
_FEWEST_HELD_OUT, _ROUNDS_WITHOUT_HOLDOUT = 10, 100


def fit(data: Prepared, given: Options) -> Ensemble:
    problem, options = pose(data, given)
    train, valid = data.binned(problem.target, problem.objective)
    checkpoint = Checkpoint(problem, train, valid, options) if "checkpoint" in options else None
    resumed, history = checkpoint.load() if checkpoint else None, None

    if "n_estimators" not in options:
        options.setdefault("early_stopping_rounds", _PATIENCE)
        if valid is None:
            if resumed and resumed.n_estimators:
                n_rounds = resumed.n_estimators
            else:
                (n_rounds, history), resumed = _find_rounds(problem, train, options, checkpoint, resumed), None
            options["n_estimators"] = n_rounds
            del options["early_stopping_rounds"]
    return Booster(problem, train, valid, options, resumed, history).run(checkpoint)


def _find_rounds(
    problem: Problem, rows: Binned, options: Options, checkpoint: Checkpoint | None, resumed: State | None
) -> tuple[int, list[Record] | None]:
    """The best number of rounds for a run that holds some rows out, and that run's history."""
    ties = list(problem.init.scores_of(rows.examples, rows.targets)) if problem.init else []
    held = choose_binned(
        rows, bool(problem.target.classes), _HELD_OUT, options["seed"], ties, thread_count(options)
    )
    if held.sum() < _FEWEST_HELD_OUT or (rows.targets.events is not None and not rows.targets.events[held].any()):
        return _ROUNDS_WITHOUT_HOLDOUT, None
    trial = Booster(problem, rows.take(~held), rows.take(held), options, resumed, held_as="holdout").run(checkpoint)
    return trial.n_rounds - problem.rounds_before, trial.history
