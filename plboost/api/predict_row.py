"""Each kind of prediction for one row, as the Python value that its Polars column would hold."""

from collections.abc import Callable
from typing import Any

from plboost.api.predict import BOUNDS, Predictor
from plboost.data.encoding import Row, picker
from plboost.ingest.rows import read_offset, values_at
from plboost.model.interval import centre_name, centres_of
from plboost.model.predict.row import RowScorer
from plboost.objectives.classification import Classification
from plboost.runtime.cached import cached_property


class RowPredictor:
    """Calls neither Polars nor Arrow for usual values, and holds nothing that a call changes."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._ensemble, self._objective = (
            predictor,
            predictor.ensemble,
            predictor.ensemble.objective,
        )
        self._reader, self._scorer, self._strict = predictor.row_reader, predictor.row_scorer, predictor.strict
        self._get = picker(predictor.sources)
        self._has_offset = bool(self._ensemble.target.offsets) and predictor.output != "leaf"
        is_class = predictor.output == "value" and isinstance(self._objective, Classification)
        self._is_multilabel = self._ensemble.target.is_multilabel
        self._labels = predictor.labels.to_list() if is_class else []
        methods: dict[str, Callable[[Any, Row, float | None], Any]] = {
            "raw": RowPredictor._raw,
            "leaf": RowPredictor._leaves,
            "shap": RowPredictor._shap,
            "shap_interactions": RowPredictor._shap,
            "interval": RowPredictor._interval,
        }
        self._method = methods.get(predictor.output, RowPredictor._label if is_class else RowPredictor._mean)

    def predict(self, given: Any) -> Any:
        try:  # another mapping may make up what it lacks
            values = self._get(given) if type(given) is dict else None
        except KeyError:
            values = None
        row = self._reader.read(values or values_at(given, self._predictor.sources))
        if self._strict:
            self._reader.require_familiar(row)
        if not self._has_offset:
            return self._method(self, row, None)
        offset = read_offset(self._ensemble, given, self._strict)
        return None if offset is None else self._method(self, row, offset)

    def _by_output(self, values: list[Any]) -> Any:
        fields = self._objective.fields
        return dict(zip(fields, values, strict=True)) if fields else values[0]

    def _raw(self, row: Row, offset: float | None) -> Any:
        return self._by_output(self._scorer.scores(row, offset).ravel().tolist())

    def _mean(self, row: Row, offset: float | None) -> Any:
        return self._by_output(self._objective.mean(self._scorer.scores(row, offset)).ravel().tolist())

    def _label(self, row: Row, offset: float | None) -> Any:
        assert isinstance(self._objective, Classification)
        positions = self._objective.classify(self._scorer.scores(row, offset))
        if self._is_multilabel:
            return self._by_output([self._labels[at] for at in positions.ravel().tolist()])
        return self._labels[positions.item()]

    def _leaves(self, row: Row, _: float | None) -> list[int]:
        return self._scorer.leaves(row).tolist()

    @cached_property
    def _error_scorer(self) -> RowScorer:
        """Its rows have the centre as one more value."""
        assert self._ensemble.interval
        positions, centre = self._reader.positions, (centre_name(self._ensemble.feature_names),)
        return RowScorer(self._ensemble.interval.errors.scorer, positions | {centre: len(positions)})

    def _interval(self, row: Row, offset: float | None) -> dict[str, float]:
        interval, centres = self._ensemble.interval, centres_of(self._objective, self._scorer.scores(row, offset))
        assert interval
        sizes = interval.errors.objective.mean(self._error_scorer.scores([*row, centres.item()]))
        return dict(zip(BOUNDS, interval.around(self._objective, centres, sizes).ravel().tolist(), strict=True))

    def _shap(self, row: Row, offset: float | None) -> Any:
        return self._by_output(self._predictor.explain_row(row, offset))
