"""A user's function as the objective."""

import numpy as np

from plboost.errors import OptionError
from plboost.objectives.elementwise import Loss
from plboost.objectives.objective import Derivatives, Objective, solve_constant
from plboost.objectives.targets import Targets
from plboost.runtime.team import Team


class Custom(Objective):
    """The function is given `(target, raw)` and knows nothing of weights. Predictions are raw scores."""

    name, loss, metrics = "custom", Loss.GIVEN, ("rmse", "mae")
    roles, takes_several_targets = ("offset", "exposure"), True

    def on_host(self, targets: Targets, keys: np.ndarray | None, team: Team) -> Derivatives:
        def derivatives(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradients, hessians = self._call(targets, raw)
            faults = ~np.isfinite(gradients) | ~np.isfinite(hessians), hessians < 0
            n_not_finite, n_negative = targets.cluster.sum(np.array([np.count_nonzero(each) for each in faults]))
            if n_not_finite:
                raise OptionError(
                    f"the `objective` function returned {n_not_finite} gradients or Hessians that are not finite"
                )
            if n_negative:
                raise OptionError(
                    f"the `objective` function returned {n_negative} negative Hessians\n\n"
                    "Where the loss is not convex, return a positive bound on its curvature."
                )
            return gradients, hessians

        return derivatives

    def _base_score(self, targets: Targets, output: int) -> float:
        def derivatives(raw: np.ndarray) -> list[np.ndarray]:
            return [part[output] for part in self._call(targets, np.tile(raw, (self.n_outputs, 1)))]

        return solve_constant(derivatives, targets, 0.0)

    def _call(self, targets: Targets, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(targets):  # other machines have all the rows
            return np.empty(raw.shape), np.empty(raw.shape)
        given = as_given(raw, bool(self.fields))
        result = self._options["objective"](as_given(targets.values, bool(self.fields)), given)
        try:
            gradients, hessians = result
            parts = (
                np.asarray(gradients, np.float64),
                np.broadcast_to(np.asarray(hessians, np.float64), given.shape),
            )
            if parts[0].shape != given.shape:
                raise ValueError(f"the gradient has shape {parts[0].shape}")
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"the `objective` function must return (gradient, hessian), each of shape {given.shape}: {error}"
            ) from error
        return np.array(parts[0].T, order="C", ndmin=2), np.array(parts[1].T, order="C", ndmin=2)


def as_given(values: np.ndarray, are_several: bool) -> np.ndarray:
    """A copy for a user's function: (rows,), or (rows, outputs) where predictions are Structs."""
    return (values.T if are_several else values[0]).copy()
