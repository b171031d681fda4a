"""All that is public must work for good, so nothing becomes public without a change here."""

import inspect
import pickle

import polars as pl

import plboost
import plboost.dask
import plboost.sklearn

FRAME = pl.DataFrame({"x": range(20), "y": range(20)})


def public(holder):
    """Each name, with its arguments if it is a function."""

    def described(name):
        if not inspect.isroutine(value := getattr(holder, name)):
            return name
        signature = inspect.signature(value)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        return f"{name}{inspect.Signature(bare)}"

    return [described(name) for name in sorted(getattr(holder, "__all__", dir(holder))) if name[0] != "_"]


def test_the_modules():
    assert sorted(set(dir(plboost)) - {"__version__"}) == plboost.__all__
    assert public(plboost) == [
        *("BoostError", "BoostWarning", "DataError", "Dataset", "DeviceError", "Model"),
        *("ModelFileError", "OptionError"),
        "boost(frame)",
        "cv(data, target, *, folds=5, keep=None, output='value', **options)",
        "fit(data, target, **options)",
        "from_lightgbm(x, *, features=None, labels=None)",
        "from_xgboost(x, *, features=None, labels=None)",
        "load(path_or_file_or_bytes)",
        "load_dataset(path)",
    ]
    assert public(plboost.dask) == ["fit(client, partitions, target, **options)"]
    assert public(plboost.sklearn) == ["BoostClassifier", "BoostRegressor"]


def test_the_namespace():
    assert public(FRAME.boost) == [
        "cv(target, *, folds=5, keep=None, output='value', **options)",
        "dataset(target, **options)",
        "evaluate(model, metric=None, by=None, threshold=0.5, *, target=None, weight=None)",
        "fit(target, **options)",
        "predict(model, output='value', *, name='prediction', strict=False)",
        "thresholds(model, *, target=None, weight=None)",
    ]


def test_what_they_return():
    rounds = []
    result = FRAME.boost.cv("y", folds=2, n_estimators=1, callbacks=[rounds.append])
    assert public(result) == ["history", "models", "predictions", "scores"]
    assert public(rounds[0]) == ["metrics", "round", "set"]
    assert public(FRAME.boost.dataset("y")) == ["close()", "fit(**options)", "save(path)"]
    assert public(result.models[0]) == [
        *("classes", "drift(data)"),
        "expr(output='value', *, strict=False)",
        *("features", "history", "importance()", "n_rounds", "options"),
        "partial_dependence(data, feature, *, grid=50, scale='response')",
        "permutation_importance(data, metric=None, *, repeats=5, target=None, weight=None)",
        "plot",
        "predict(data, output='value', *, strict=False)",
        "predict_row(row, output='value', *, strict=False)",
        *("save(path_or_file)", "schema", "target", "to_bytes()", "to_onnx(path)", "to_xgboost(path)"),
        "transform(stream, output='value', *, name='prediction', strict=False)",
        "trees()",
    ]
    assert public(result.models[0].plot) == [
        "importance(by='gain', *, max_features=20)",
        "learning_curve()",
        "partial_dependence(data, feature, *, grid=50, scale='response', max_rows=None)",
        "performance(data, *, threshold=0.5, of=None, target=None, weight=None)",
        "shap(data, *, of=None, max_features=12, max_rows=1000)",
        "tree(index=0, *, max_depth=4)",
        "waterfall(data, row=0, *, of=None, max_features=10)",
    ]


def test_a_pickled_model_names_nothing_that_could_move():
    pickled = pickle.dumps(FRAME.boost.fit("y", n_estimators=1), protocol=0)
    assert pickled.startswith(b"cplboost\nload\n")
    assert b"plboost." not in pickled
