"""A script: warm up, use plboost in many ways, and fail if any of them needs another form of a kernel.

Other tests fill the same cache, so it looks at the forms that this process has needed, compiled or loaded.
"""

import importlib
import pathlib
import re

import numpy as np
import polars as pl

import plboost
from plboost.__main__ import main

package, kernels = pathlib.Path(plboost.__file__).parent, []
for path in package.rglob("*.py"):
    module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
    names = re.findall(r"^@(?:kernel|brief|step)\ndef (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    kernels += [getattr(importlib.import_module(module), name) for name in names]


def forms():
    return {(kernel.__name__, form) for kernel in kernels for form in kernel.signatures}


assert main(["warmup"]) == 0
warm = forms()
assert len(kernels) > 30
assert [kernel.__name__ for kernel in kernels if not kernel.signatures] == []

rng, n = np.random.default_rng(1), 1500
x = rng.normal(size=n)
plain = pl.DataFrame(
    {"x": x, "small": pl.Series(x * 9).cast(pl.Int8), "flag": x > 1, "z": rng.random(n, np.float32)}
)
plain = plain.with_columns(
    gaps=pl.when(pl.col("z") > 0.2).then("x"),
    label=pl.Series(rng.choice(list("abc"), n)).cast(pl.Categorical),
    when=pl.Series(np.datetime64("2020-01-01T00", "us") + rng.integers(9000, size=n).astype("m8[h]")),
    y=np.exp(x + rng.normal(size=n)),
    query=rng.integers(20, size=n),
).with_columns(late=pl.col("y") > 1, grade=pl.col("y").clip(0, 3).cast(pl.Int32))
wide = plain.with_columns(user=pl.Series(rng.integers(400, size=n)).cast(pl.String))
sparse = plain.hstack(pl.DataFrame(rng.random((n, 20)) * (rng.random((n, 20)) < 0.03)))


def use(frame, target, **options):
    features = [name for name in frame.columns if name not in ("y", "late", "grade", "query")]
    model = frame.boost.fit(target, features=features, **{"n_estimators": 3} | options)
    for each in (model, plboost.load(model.to_bytes())):
        for output in ("value", "raw", "leaf", "shap"):
            frame.lazy().head(50).boost.predict(each, output).collect()
    frame.boost.evaluate(model), model.importance(), model.trees(), model.predict_row(frame.row(0, named=True))
    assert forms() == warm, (target, options, forms() - warm)
    return model


for frame in (plain, wide, sparse):
    frame.head(400).drop("y", "grade").boost.fit("late").predict(frame, "proba")
    use(frame, "late", metric=["auc", "logloss"], valid=0.2, early_stopping_rounds=2, class_weight="balanced")
    use(frame, "grade", objective="multiclass", weight="z", subsample=0.5, min_child_samples=5)
    use(frame, "grade", objective="multiclass", n_estimators=None, effort="fast")
    use(frame, ["y", "grade"], multi_strategy="multi_output_tree", max_depth=0, min_child_samples=2, max_bin=300)
    use(frame, "y", objective="quantile", quantiles=[0.1, 0.9], max_bin=1000, valid=frame.head(99))
    use(frame, "y", max_depth=0, max_leaves=400, grow_policy="lossguide", min_child_weight=0, n_threads=1)
    use(frame, "y", tree_method="approx", max_cached_hist_node=4, colsample_bylevel=0.5, n_threads=3)
for objective in ("huber", "poisson", "gamma", "tweedie", lambda target, raw: (raw - target, np.ones_like(raw))):
    use(plain, "y", objective=objective, offset="z", monotone_constraints={"x": 1}, valid=0.2)
use(plain, "y", event="late", metric=["cox_nloglik", "concordance"], valid=0.3, split_by="query")
use(plain, "y", event="late", objective="aft", aft_distribution="logistic", valid=0.3, split_time="when")
use(plain, "grade", objective="rank", group="query", metric="ndcg@5", valid=0.3)
use(plain, ["y", "grade"], interaction_constraints=[["x", "z"]], checkpoint="checkpoint")
use(wide, "y", members=[{"crosses": [("x", "/", "z"), ("user", "&", "label")]}, {}])
model = use(plain, "y", init_model=use(plain, "y"))
model.partial_dependence(plain, "x")
plain.boost.cv("late", folds=2, n_estimators=2)
for number, frame in enumerate((wide, sparse)):
    frame.write_parquet("rows.parquet")
    with pl.scan_parquet("rows.parquet").boost.dataset("y") as dataset:
        dataset.save(f"dataset {number}")
    plboost.load_dataset(f"dataset {number}").fit(n_estimators=2, subsample=0.5).transform(
        frame.to_arrow()
    ).read_all()
assert forms() == warm, forms() - warm
