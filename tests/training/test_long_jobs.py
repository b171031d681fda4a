"""Callbacks, training on from a model, and checkpoints."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from jobs import JOBS, SAMPLING, data, fit, log_cosh, predicted, score, shuffled
from numpy.testing import assert_allclose

import plboost
from plboost import DataError, ModelFileError, OptionError

AUTOMATIC = {"n_estimators": None, "learning_rate": 0.3, "early_stopping_rounds": 3}


def test_callbacks_hear_of_each_round_and_its_metrics():
    heard = []
    model = fit("poisson", valid=0.2, metric=["mae", "poisson_deviance"], callbacks=[heard.append])
    told = [(each.round, each.set, *pair) for each in heard for pair in each.metrics.items()]
    assert told == model.history.rows()
    assert model.to_bytes() == fit("poisson", valid=0.2, metric=["mae", "poisson_deviance"]).to_bytes()


def test_without_valid_callbacks_hear_of_the_training_rows():
    heard = []
    model = fit("gamma", callbacks=[heard.append])
    assert (heard[-1].set, heard[-1].metrics) == ("train", {"gamma_deviance": score(model, data("gamma"))})
    assert model.to_bytes() == fit("gamma").to_bytes()


@pytest.mark.parametrize("truth", [bool, np.bool_])
def test_returning_true_stops(truth):
    heard = []
    model = fit("multiclass", callbacks=[lambda each: truth(each.round == 3), heard.append])
    assert len(heard) == 3
    assert model.to_bytes() == fit("multiclass", n_estimators=3).to_bytes()


def test_a_budget_that_runs_out_while_the_rounds_are_chosen_keeps_what_was_learned():
    heard = []
    model = fit("huber", n_estimators=None, callbacks=[heard.append, lambda _: len(heard) >= 10])
    assert 1 < model.n_rounds <= 10


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("options", [{}, SAMPLING | {"valid": 0.2}], ids=["plain", "sampled"])
def test_training_on_equals_one_long_run(job, options):
    first = fit(job, n_estimators=3, **options)
    before = first.to_bytes()
    model = fit(job, shuffled(data(job)), n_estimators=5, init_model=first, **options)
    assert model.to_bytes() == fit(job, **options).to_bytes()
    assert first.to_bytes() == before


@pytest.mark.parametrize("job", ["poisson", "quantile", "rank", "aft", "binary"])
def test_options_and_columns_are_inherited_from_a_file_or_through_a_dataset(job, tmp_path):
    options, path = SAMPLING | {"learning_rate": 0.3, "max_bin": 16}, tmp_path / "model"
    fit(job, n_estimators=3, **options).save(path)
    expected = fit(job, **options).to_bytes()
    assert data(job).boost.fit("y", init_model=path, n_estimators=5).to_bytes() == expected
    with data(job).boost.dataset(**JOBS[job][0]) as dataset:
        assert dataset.fit(init_model=str(path), n_estimators=5).to_bytes() == expected


def frames_of_two_eras():
    rng = np.random.default_rng(0)
    number, label, day, late = rng.integers(0, 8, (4, 600))
    old = pl.DataFrame(
        {
            "number": pl.Series(number, dtype=pl.Int8),
            "label": np.array(list("bdfhjlnp"))[label],
            "day": pl.Series(day + 19_000).cast(pl.Date),
            "late": late,
            "y": number + 3.0 * (label % 2) + day,
        }
    )
    new = old.with_columns(
        number=pl.col("number") * 1.5 - 0.25,
        label=pl.col("label").replace({"b": "a", "f": "e", "p": None}).cast(pl.Categorical),
        day=pl.col("day").cast(pl.Datetime("ns")) + timedelta(hours=5) * pl.Series(label % 3),
        y=pl.col("y") + late + 4 * (label == 0) + 2 * (label % 3),
    )
    return old.with_columns(late=None), new[:, ::-1]


@pytest.mark.parametrize("is_reversed", [False, True])
def test_training_on_with_new_labels_dtypes_and_units(is_reversed):
    old, new = frames_of_two_eras()[:: -1 if is_reversed else 1]
    first = old.boost.fit("y", n_estimators=10, learning_rate=0.3)
    model = plboost.load(new.boost.fit("y", init_model=first, n_estimators=40, metric="rmse").to_bytes())
    assert (model.n_rounds, model.features) == (50, first.features)
    assert score(model, new) == model.history["value"][-1] < 0.2 * score(first, new)
    for frame in (old, new):
        assert (
            model.predict(frame, "leaf")
            .arr.to_list()
            .list.head(10)
            .equals(first.predict(frame, "leaf").arr.to_list())
        )
    assert model.predict(new, strict=True).equals(model.predict(new))


@pytest.mark.parametrize("options", [{"subsample": 0.5}, AUTOMATIC], ids=["sampled", "automatic"])
def test_training_on_with_coarser_bins_ignores_the_order_of_rows(options):
    first, frame = fit("binary"), data("binary", seed=1)
    models = [fit("binary", rows, init_model=first, max_bin=3, **options) for rows in (frame, shuffled(frame))]
    assert models[0].to_bytes() == models[1].to_bytes()


@pytest.mark.parametrize("class_weight", [None, "balanced", {"mid": 2}], ids=str)
def test_new_rows_may_lack_a_class(class_weight):
    first, frame = fit("multiclass", class_weight=class_weight), data("multiclass", seed=1).remove(y="mid")
    model = fit("multiclass", frame, init_model=first)
    assert model.classes == first.classes
    assert score(model, frame) < score(first, frame)


@pytest.mark.parametrize("valid", [0.25, None])
def test_the_rounds_that_an_earlier_fit_threw_away_do_not_stop_the_next(valid):
    options = AUTOMATIC | {"valid": valid}
    frame = data("several", seed=1).with_columns(pl.col("y") * 20 + 100)
    first = fit("several", **options)
    model = fit("several", frame, init_model=first, **options)
    assert model.n_rounds > first.n_rounds + 6
    assert not model.history.select("round", "set", "metric").is_duplicated().any()


def test_an_event_that_was_an_expression_is_not_forgotten():
    first = fit("cox", event=pl.col("seen").cast(pl.Int8) == 1)
    with pytest.raises(OptionError, match="event"):
        data("cox").boost.fit("y", init_model=first, n_estimators=2)


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("huber", {"objective": "squared_error"}, "`objective`.*'huber'"),
        ("quantile", {"quantiles": [0.2, 0.9]}, "`quantiles`"),
        ("huber", {"features": ["a"]}, "`features`"),
        ("huber", {"categorical": "a"}, "`categorical`.*'a'"),
        ("binary", {"positive": False}, "`positive`"),
        ("several", {"target": ["other", "y"]}, "`target`"),
        ("huber", {"init_model": 5}, "`init_model`"),
    ],
)
def test_what_cannot_change_when_training_on(job, options, message):
    with pytest.raises(OptionError, match=message):
        fit(job, **{"init_model": fit(job)} | options)


def test_new_rows_must_fit_the_earlier_schema():
    first, frame = fit("multiclass"), data("multiclass")
    for rows, message in [
        (frame.drop("b"), "'b'"),
        (frame.cast({"b": pl.String}), "'b'"),
        (frame.with_columns(pl.col("y").replace("mid", "new")), "'new'"),
    ]:
        with pytest.raises(DataError, match=message):
            fit("multiclass", rows, init_model=first)


def test_a_function_must_be_passed_again_to_a_loaded_model():
    first = plboost.load(fit("function", n_estimators=3).to_bytes())
    with pytest.raises(OptionError, match="function"):
        data("function").boost.fit("y", init_model=first, n_estimators=5)
    assert fit("function", init_model=first, n_estimators=5).to_bytes() == fit("function").to_bytes()


def interrupt_after(n_rounds):
    heard = []

    def callback(each):
        heard.append(each)
        if len(heard) == n_rounds:
            raise KeyboardInterrupt

    return callback


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("mode", ["fixed", "early stopping", "automatic", "init_model"])
def test_a_fit_interrupted_again_and_again_ends_the_same(job, mode, tmp_path):
    options = SAMPLING | {"max_depth": 3, "learning_rate": 0.6}
    options |= {
        "fixed": {},
        "early stopping": {"n_estimators": 12, "valid": 0.2, "early_stopping_rounds": 2},
        "automatic": {"n_estimators": None, "early_stopping_rounds": 2},
        "init_model": {"init_model": fit(job, data(job, seed=1), n_estimators=2), "max_bin": 4},
    }[mode]
    whole, heard, path = [], [], tmp_path / "checkpoint"
    expected = fit(job, callbacks=[whole.append], **options).to_bytes()
    step = len(whole) // 3 + 1
    for seed in range(len(whole) // step):
        with pytest.raises(KeyboardInterrupt):
            callbacks = [heard.append, interrupt_after(step)]
            fit(job, shuffled(data(job), seed), checkpoint=path, callbacks=callbacks, **options)
    for _ in range(2):  # the second finds the work done
        assert fit(job, checkpoint=path, callbacks=[heard.append], **options).to_bytes() == expected
        assert heard == whole


def test_an_error_in_the_objective_loses_no_round(tmp_path):
    def flaky(target, raw):
        if len(heard) == 4 and is_broken:
            raise ZeroDivisionError
        return log_cosh(target, raw)

    heard, is_broken = [], True
    options = {"objective": flaky, "checkpoint": tmp_path / "checkpoint", "callbacks": [heard.append]}
    with pytest.raises(ZeroDivisionError):
        fit("function", **options)
    is_broken = False
    assert fit("function", **options).to_bytes() == fit("function").to_bytes()
    assert [each.round for each in heard] == list(range(1, 9))


# It reports each round, and then waits for leave to go on. `work_per_save` makes it save after every one.
CHILD = """
import ast, sys
import jobs, plboost.training.checkpoint_store
plboost.training.checkpoint_store.CheckpointStore.work_per_save = 0
def wait(each):
    print(each.set, each.round, flush=True)
    sys.stdin.readline()
jobs.fit("poisson", checkpoint=sys.argv[1], callbacks=[wait], **ast.literal_eval(sys.argv[2]))
"""


def test_a_killed_fit_resumes(tmp_path):
    options, path, whole = AUTOMATIC | SAMPLING | {"learning_rate": 0.15}, tmp_path / "checkpoint", []
    expected = fit("poisson", callbacks=[whole.append], **options).to_bytes()
    rounds = [f"{each.set} {each.round}\n" for each in whole]
    command = [sys.executable, "-c", CHILD, str(path), repr(options)]
    folders = [str(Path(__file__).parents[1] / "support"), str(Path(plboost.__file__).parents[1])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    # Each child resumes from the one before. It is killed as it waits, or as it goes on to save.
    for moment, lets_go in [("train 2\n", True), ("train 4\n", False), ("train 7\n", True)]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, bufsize=1, **pipes) as child:
            try:
                while (line := child.stdout.readline()) != moment:
                    assert line in rounds
                    child.stdin.write("\n")
                child.stdin.write("\n" * lets_go)
            finally:
                child.kill()
        copy, heard = tmp_path / "copy", []
        copy.write_bytes(path.read_bytes())
        model = fit("poisson", shuffled(data("poisson")), checkpoint=copy, callbacks=[heard.append], **options)
        assert model.to_bytes() == expected
        assert heard in (whole[rounds.index(moment) :], whole[rounds.index(moment) + 1 :])


@pytest.fixture
def saved(tmp_path):
    fit("poisson", checkpoint=tmp_path / "checkpoint")
    return tmp_path / "checkpoint"


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"n_estimators": 9},
        {"objective": "tweedie"},
        {"monotone_constraints": {"a": 1}},
        {"max_bin": 9},
    ],
    ids=str,
)
def test_a_checkpoint_from_other_options_is_refused_and_kept(saved, options):
    before = saved.read_bytes()
    with pytest.raises(OptionError, match="checkpoint"):
        fit("poisson", checkpoint=saved, **options)
    assert saved.read_bytes() == before


def in_one_row(name, value):
    return lambda frame: frame.with_columns(frame[name].clone().scatter(3, value))


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda frame: frame[1:], {}),
        (in_one_row("y", 17), {}),
        (in_one_row("b", None), {}),
        (in_one_row("years", 1.0), {}),
        (lambda frame: frame.with_columns(pl.col("b") * 2), {}),
        (lambda frame: frame.with_columns(pl.col("y").reverse()), {}),
        (lambda frame: frame.with_columns(pl.col("kind").str.to_uppercase()), {}),
        (lambda frame: frame.rename({"d": "e"}), {}),
        (lambda frame: frame.with_columns(w=2), {"weight": "w"}),
        (lambda frame: frame, {"valid": data("poisson", seed=1)}),
    ],
)
def test_a_checkpoint_from_other_data_is_refused(saved, change, options):
    with pytest.raises(DataError, match="other data"):
        fit("poisson", change(data("poisson")), checkpoint=saved, **options)


def test_resources_may_change_on_resuming(saved):
    model = fit("poisson", data("poisson").lazy(), checkpoint=str(saved), n_threads=3, max_cached_hist_node=1)
    assert_allclose(predicted(model, data("poisson")), predicted(fit("poisson"), data("poisson")), rtol=0)


def test_a_damaged_checkpoint_is_refused_and_kept(saved):
    good = saved.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in (0, 9, 40, len(good) // 2)]
    for bad in [good[:5], good[:-1], good + b"\0", b"my notes", fit("poisson").to_bytes(), *flipped]:
        saved.write_bytes(bad)
        with pytest.raises(ModelFileError):
            fit("poisson", checkpoint=saved)
        assert saved.read_bytes() == bad


@pytest.mark.parametrize("name", [".", "absent/checkpoint"])
def test_a_checkpoint_that_cannot_be_written_raises_before_training(name, tmp_path):
    with pytest.raises(OptionError, match="`checkpoint`"):
        fit("poisson", checkpoint=tmp_path / name, callbacks=[lambda _: pytest.fail("a round ran")])
