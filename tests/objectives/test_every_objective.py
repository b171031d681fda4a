"""What plboost promises of any model holds under every objective."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from jobs import JOBS, SAMPLING, data, fit, predicted, score, shuffled, weighted
from numpy.testing import assert_allclose

import plboost
from plboost.storage.container import unpack

SAMPLES = Path(__file__).parents[1] / "samples"
SAVED = runpy.run_path(str(SAMPLES / "make_learner_v1.py"))
every_job = pytest.mark.parametrize("job", JOBS)


@every_job
@pytest.mark.parametrize(
    "options",
    [
        {},
        SAMPLING | {"valid": 0.25},
        {"subsample": 0.5, "sampling_method": "gradient_based", "grow_policy": "lossguide", "max_leaves": 9},
        {"n_estimators": None, "learning_rate": 0.5, "early_stopping_rounds": 2},
    ],
    ids=["plain", "sampled", "gradient-based", "automatic"],
)
def test_same_rows_same_model(job, options):
    frame = weighted(pl.concat([data(job), data(job).head(200)]), (0.3, 1.0, 2.7))
    model = fit(job, frame, weight="w", n_threads=1, **options)
    other = fit(job, shuffled(frame).lazy(), weight="w", n_threads=2, max_cached_hist_node=2, **options)
    assert other.to_bytes() == model.to_bytes()


@every_job
def test_weight_0_drops_the_row(job):
    frame, options = data(job), SAMPLING | {"valid": 0.2}
    junk = frame.head(50).with_columns(pl.lit(None).alias(name) for name in ["y", *JOBS[job][1]])
    junk = junk.with_columns(a=1e300, kind=pl.lit("new"), w=0.0)
    padded = shuffled(pl.concat([frame.with_columns(w=1.0), junk], how="vertical_relaxed"))
    assert fit(job, padded, weight="w", **options).to_bytes() == fit(job, **options).to_bytes()


@pytest.mark.parametrize("job", [job for job in JOBS if job != "rank"])
def test_weight_k_is_k_copies(job):
    frame = weighted(data(job))
    copies = frame[np.repeat(np.arange(len(frame)), frame["w"])].drop("w")
    model, expected = fit(job, frame, weight="w", max_depth=3), fit(job, copies, max_depth=3)
    assert_allclose(predicted(model, frame, "raw"), predicted(expected, frame, "raw"), atol=1e-4)
    assert score(model, frame, weight="w") == pytest.approx(score(model, copies))


def test_a_query_of_weight_k_counts_as_k_queries():
    frame = data("rank").with_columns(w=1 + pl.col("query") % 2)
    copies = pl.concat([frame, frame.filter(w=2).with_columns(-pl.col("query"))]).drop("w")
    model = fit("rank", frame, weight="w")
    assert score(model, frame, weight="w") == pytest.approx(score(model, copies))
    assert score(model, frame.filter(w=2)) > score(
        fit("rank", frame, weight=1 / pl.col("w") ** 6), frame.filter(w=2)
    )


@every_job
def test_a_saved_model_is_the_same_model(job):
    valid = data(job, seed=1)
    model = fit(job, valid=valid, class_weight=None, monotone_constraints={"a": 1}, **SAMPLING)
    for loaded in (plboost.load(model.to_bytes()), pickle.loads(pickle.dumps(model))):
        assert loaded.to_bytes() == model.to_bytes()
        for output in ("value", "raw", "leaf"):
            expected = model.predict(valid, output)
            assert loaded.predict(valid, output).equals(expected)
            assert valid.lazy().boost.predict(loaded, output).collect()["prediction"].equals(expected)
            assert loaded.predict(valid[7:8], output).equals(expected[7:8])
            assert loaded.predict(valid.clear(), output).dtype == expected.dtype
        assert score(loaded, valid) == model.history["value"][-1]


@every_job
def test_a_models_options_fit_it_again(job):
    model = fit(job, monotone_constraints={"b": -1}, interaction_constraints=[("a", "b")], **SAMPLING)
    columns = {k: v for k, v in JOBS[job][0].items() if k in ("target", "offset", "exposure", "group", "event")}
    options = model.options if job == "function" else plboost.load(model.to_bytes()).options
    assert data(job).boost.fit(**columns, **options).to_bytes() == model.to_bytes()
    assert model.features == ["a", "b", "c", "d", "kind"]


@every_job
def test_early_stopping_keeps_the_best_round(job):
    options, test = SAMPLING | {"learning_rate": 0.7, "valid": data(job, seed=1)}, data(job, seed=2)
    model = fit(job, n_estimators=200, early_stopping_rounds=4, **options)
    history = model.history
    values = (history.filter(metric="relative_loss") if job in ("several", "function") else history)["value"]
    assert model.n_rounds == 1 + (values.arg_max() if job == "rank" else values.arg_min()) == len(values) - 4
    assert model.predict(test, "raw").equals(fit(job, n_estimators=model.n_rounds, **options).predict(test, "raw"))


@pytest.mark.parametrize("name", SAVED["FITS"])
def test_a_model_of_format_1_predicts_as_it_did(name):
    rows, model = (
        pl.read_parquet(SAMPLES / "learner_v1.parquet"),
        plboost.load(SAMPLES / f"learner_v1_{name}.plboost"),
    )
    for output in ("value", "raw"):
        assert model.predict(rows, output).equals(rows[f"{name} {output}"])


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    """Its own rounds are kept. Those that follow need not be the ones that its version would have grown."""
    path, rounds, saved = tmp_path / "checkpoint", [], (SAMPLES / "learner_v1.checkpoint").read_bytes()
    path.write_bytes(saved)
    rows, options = pl.read_parquet(SAMPLES / "learner_v1.parquet"), SAVED["CHECKPOINTED"]
    model = rows.boost.fit(**options, checkpoint=path, callbacks=[lambda each: rounds.append(each.round)])
    assert (rounds, model.n_rounds) == ([4, 5, 6], 6)

    before = plboost.load(unpack(saved, b"plboostC", 1, "checkpoint")[1]["model"])
    assert model.trees().filter(pl.col("tree") < 3).equals(before.trees())
    assert model.history.head(3).equals(before.history)
    assert model.options.items() >= (before.options | {"n_estimators": 6}).items()
    # Each row resumed from the score that those rounds gave it. The checkpoint's digest fixes which are held out.
    is_held = pl.Series(plboost.Dataset(rows, **options)._built.raw.valid.rows)
    held, trained_on = rows.filter(is_held), rows.filter(~is_held)
    assert [score(before, held), score(model, held)] == model.history["value"].gather([2, 5]).to_list()
    assert score(model, trained_on) < score(before, trained_on)
