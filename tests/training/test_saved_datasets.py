"""A dataset's file: the same models from it, and nothing unsafe in it."""

import struct
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from jobs import JOBS, SAMPLING, data, score, weighted

import plboost
from plboost.storage.container import pieces, unpack
from plboost.training.dataset_file import MAGIC, VERSION

SAMPLES = Path(__file__).parents[1] / "samples"
SAMPLE = SAMPLES / "dataset_v1.dataset"
RNG = np.random.default_rng(0)
RICH = data("squared_error").with_columns(
    user=pl.Series(RNG.integers(0, 400, 800)).cast(str),
    code=pl.Series(RNG.integers(0, 40, 800)),
    when=pl.Series(RNG.integers(0, 10**11, 800)).cast(pl.Datetime("ms", "Asia/Tokyo")),
    big=pl.Series(RNG.integers(2**62, 2**62 + 9, 800)),
    point=pl.struct(u=pl.col("c") > 0, v=pl.lit(1)),
    nothing=None,
    **{f"rare{number}": pl.Series((RNG.random(800) < 0.05) * RNG.integers(1, 4, 800)) for number in range(16)},
)


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(frame, target="y", **options):
        frame.boost.dataset(target, **options).save(tmp_path / "rows.dataset")
        return plboost.load_dataset(tmp_path / "rows.dataset")

    return reloaded


def direct(frame, target="y", **options):
    return frame.boost.fit(target, **options).to_bytes()


@pytest.mark.parametrize("job", JOBS)
def test_every_objective_gives_the_same_bytes(job, reloaded):
    roles = dict(JOBS[job][0])
    learning = SAMPLING | {"n_estimators": 3, "objective": roles.pop("objective", None)}
    assert reloaded(data(job), **roles).fit(**learning).to_bytes() == direct(data(job), **roles, **learning)


@pytest.mark.parametrize(
    "options",
    [
        {"max_bin": 1000, "categorical": "code"},
        {"valid": RICH.tail(99).with_columns(user=pl.lit("new"), a=None), "weight": pl.col("code") % 3},
        {"valid": pl.col("b") > 1, "memory_limit": "80KB", "metric": ["mae", "rmse"], "early_stopping_rounds": 2},
        {"valid": 0.3, "split_by": "user", "seed": 3},
        {"n_estimators": None, "split_time": "when", "learning_rate": 0.7},
        {"n_estimators": None, "split_by": "user", "learning_rate": 0.7},
    ],
    ids=lambda options: ",".join(options),
)
def test_the_options_are_saved_with_it(options, reloaded, tmp_path):
    options = {"n_estimators": 4} | options
    dataset = reloaded(RICH, **options)
    assert dataset.fit().to_bytes() == direct(RICH, **options)
    dataset.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "rows.dataset").read_bytes()


def test_with_no_options_at_all(reloaded):
    assert reloaded(RICH.head(300)).fit().to_bytes() == direct(RICH.head(300))


def test_the_target_can_be_read_by_another_objective(reloaded):
    frame = weighted(data("rank").drop("query"))
    dataset = reloaded(frame, weight="w", n_estimators=2)
    for objective in ("auto", "multiclass", "poisson"):
        expected = direct(frame, weight="w", n_estimators=2, objective=objective)
        assert dataset.fit(objective=objective).to_bytes() == expected


def test_many_labels_come_back_for_each_row(reloaded):
    features = {column.name: column for column in reloaded(RICH, max_bin=8)._built.raw.features}
    codes, _ = features["user"].read()
    assert [features["user"].dictionary[code] for code in codes.tolist()] == RICH["user"].to_list()


def test_a_checkpoint_resumes_on_the_bins_alone(reloaded, tmp_path):
    def interrupt(round):
        if round.round == 6:
            raise KeyboardInterrupt

    options, rounds = {"n_estimators": 9, "subsample": 0.7, "valid": 0.2, "categorical": "code"}, []
    with pytest.raises(KeyboardInterrupt):
        RICH.boost.fit("y", **options, checkpoint=tmp_path / "checkpoint", callbacks=[interrupt])
    resumed = reloaded(RICH, **options).fit(checkpoint=tmp_path / "checkpoint", callbacks=[rounds.append])
    assert [each.round for each in rounds] == [7, 8, 9]
    assert resumed.to_bytes() == direct(RICH, **options)


def test_what_would_reshape_the_index_is_refused(reloaded):
    shaping = {"weight": pl.col("code") + 1, "features": ["a", "b"], "valid": 0.2, "n_estimators": 2}
    dataset, model = reloaded(RICH, **shaping), RICH.boost.fit("y", **shaping)
    changes = {"max_bin": 9, "weight": pl.col("code") + 2, "features": None, "seed": 1, "init_model": model}
    for name, value in changes.items():
        with pytest.raises(plboost.OptionError, match=f"`{name}`.*source is gone"):
            dataset.fit(**{name: value})
    with pytest.raises(plboost.OptionError, match=r"approx.*only their bins"):
        dataset.fit(tree_method="approx")
    assert dataset.fit(**shaping, objective="huber").to_bytes() == direct(RICH, **shaping, objective="huber")


def test_what_cannot_be_saved_is_refused_and_the_old_file_stays(tmp_path):
    (path := tmp_path / "old").write_bytes(b"old")
    model = RICH.boost.fit("y", n_estimators=1)
    for name, value in {"objective": lambda *_: None, "metric": ["mae", len], "init_model": model}.items():
        with pytest.raises(plboost.OptionError, match=f"`{name}`.*cannot be saved"):
            RICH.boost.dataset("y", **{name: value}).save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_the_file_is_mapped_until_the_dataset_is_closed(reloaded, tmp_path):
    with reloaded(RICH, n_estimators=2) as dataset:
        dataset.fit()
        assert str(tmp_path) in Path("/proc/self/maps").read_text()
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_version_1_still_loads():
    """Its cuts need not be those that would be chosen today, but its bins and roles are those of its rows."""
    rows, dataset = pl.read_parquet(SAMPLES / "dataset_v1.parquet"), plboost.load_dataset(SAMPLE)
    model, weight = dataset.fit(), (pl.col("copies") + 1) * pl.when(y="no").then(2).otherwise(1)
    assert (model.n_rounds, model.features) == (3, rows.drop("copies", "shift", "is_held", "y").columns)
    assert f"rows={len(rows.filter(is_held=False))}," in repr(dataset)
    assert model.history["value"][-1] == pytest.approx(score(model, rows.filter("is_held"), weight=weight))
    assert score(model, rows.filter(is_held=False), "auc") > 0.8


def test_damage_is_noticed(tmp_path):
    whole, path = SAMPLE.read_bytes(), tmp_path / "damaged"
    newer = whole[:8] + struct.pack("<I", VERSION + 1) + whole[12:]
    model = (SAMPLES / "model_v1_binary.plboost").read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for contents, message in [
        (b"", "truncated"),
        (whole[:-1], "truncated"),
        (flipped, "altered"),
        (newer, "Upgrade"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(plboost.ModelFileError, match=message):
            plboost.load_dataset(path)
    path.write_bytes(model)
    with pytest.raises(plboost.ModelFileError, match="not a plboost dataset"):
        plboost.load_dataset(path)


HEADER, SECTIONS = unpack(SAMPLE.read_bytes(), MAGIC, VERSION, "dataset", 64)
PART = HEADER["parts"][0]


def load_altered(path, header=HEADER, **sections):
    """With a checksum that is right."""
    path.write_bytes(b"".join(pieces(MAGIC, VERSION, header, SECTIONS | sections, 64)))
    return plboost.load_dataset(path)


@pytest.mark.parametrize(
    ("section", "dtype", "at", "value", "message"),
    [
        (PART["pages"][0][1], "u1", -1, 16, "a bin is out of range"),
        (PART["pages"][0][2], "i8", 5, 2**40, "do not divide"),
        (PART["pages"][0][2], "i8", 0, -1, "do not divide"),
        (PART["pages"][0][3], "u4", 0, 2**31, "an entry is out of range"),
        (PART["pages"][0][3], "u4", 0, 0, "of a dense feature"),
        (PART["pages"][0][3], "u4", slice(None), None, "out of order"),
        (PART["defaults"], "i8", 3, 99, "default bin is out of range"),
        (PART["targets"][0]["values"], "u1", 0, 2, "a category is out of range"),
        (PART["roles"]["weight"]["values"], "f8", 0, 0, "no weight"),
    ],
)
def test_every_bin_and_pointer_is_checked(section, dtype, at, value, message, tmp_path):
    array = np.frombuffer(SECTIONS[section], dtype).copy()
    array[at] = array[0] if value is None else value
    with pytest.raises(plboost.ModelFileError, match=message):
        load_altered(tmp_path / "altered", **{section: array.tobytes()})


def test_a_file_cannot_name_a_path_to_write_to(tmp_path):
    with pytest.raises(plboost.ModelFileError, match="`checkpoint`"):
        load_altered(tmp_path / "altered", HEADER | {"options": {"checkpoint": str(tmp_path / "written")}})


def test_a_section_cannot_serve_twice(tmp_path):
    with pytest.raises(plboost.ModelFileError, match="not valid"):
        load_altered(tmp_path / "altered", HEADER | {"parts": [PART, PART]})
