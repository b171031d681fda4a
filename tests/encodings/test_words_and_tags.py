"""Text is also read as words, and a List as tags, under every promise."""

import functools
import io
import re
import tracemalloc
import uuid

import numpy as np
import polars as pl
import pytest
import xgboost
from machines import deal, fit_as_worker, on_machines
from sklearn.metrics import r2_score

import plboost
from plboost.api.fit import checked_options
from plboost.data.text import looks_like_text

ALPHABETS = {
    "latin": ("abcdefghijklmnopqrstuvwxyz", 6, " "),
    "cyrillic": ("абвгдежзиклмнопрстуф", 6, ", "),
    "chinese": ([chr(0x4E00 + k) for k in range(300)], 2, ""),
    "thai": ("กขคงจฉชซญดตถทนบปผพฟม", 5, ""),
    "delimited": ("abcdefghijklmnopqrstuvwxyz", 4, "|"),
}
FEW = {"n_estimators": 40, "max_depth": 3, "n_threads": 1}


@functools.cache
def table(seed=0, script="latin", n_rows=1500):
    """Every text is distinct. Its first word of all matters most."""
    letters, length, separator = ALPHABETS[script]
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    words = np.array(["".join(fixed.choice(list(letters), length)) for _ in range(60)])
    effects, chosen = np.append(4, fixed.normal(size=59)), rng.random((n_rows, 60)).argsort(axis=1)[:, :5]
    x, lists = rng.normal(size=n_rows), words[chosen].tolist()
    y = x + effects[chosen].sum(axis=1) + rng.normal(size=n_rows) / 4
    return pl.DataFrame({"x": x, "text": list(map(separator.join, lists)), "tags": lists, "y": y}), words


@functools.cache
def fitted(name):
    return table()[0].boost.fit("y", features=["x", name], **FEW)


def r2(model, frame):
    return r2_score(frame["y"], model.predict(frame))


def encodings(model):
    return set(model.trees()["encoding"].drop_nulls())


BOTH = pytest.mark.parametrize("name", ["text", "tags"])


@pytest.mark.parametrize("script", ALPHABETS)
def test_new_texts_are_scored_by_their_words(script):
    model, test = table(0, script)[0].boost.fit("y", features=["x", "text"], **FEW), table(1, script)[0]
    assert r2(model, test) > 0.85
    shouted = test.with_columns("¡" + pl.col("text").str.to_uppercase() + "!!")
    assert model.predict(shouted, strict=True).equals(model.predict(test))


def test_tags_are_sets_whatever_their_dtype():
    (test, words), model = table(1), fitted("tags")
    expected, tags = model.predict(test), pl.col("tags")
    assert r2(model, test) > 0.85
    for same in (tags.list.reverse(), pl.concat_list(tags, tags, None), tags.cast(pl.List(pl.Enum(words)))):
        assert model.predict(test.with_columns(same)).equals(expected)
    as_numbers = tags.cast(pl.List(pl.Enum(words))).to_physical()
    model = table()[0].with_columns(as_numbers).drop("text").boost.fit("y", **FEW)
    assert r2(model, test.with_columns(as_numbers.cast(pl.List(pl.Int64)))) > 0.85


def test_a_null_list_is_missing_and_an_empty_one_is_not():
    frame = pl.DataFrame({"tags": [None, [], ["a"], ["a", "b"]] * 20, "y": [0.0, 1.0, 2.0, 3.0] * 20})
    predicted = frame.boost.fit("y", n_estimators=60, learning_rate=0.5).predict(frame)
    np.testing.assert_allclose(predicted, frame["y"], atol=0.01)


def test_errors_name_the_column_and_the_fix():
    frame = table()[0].head(100)
    with pytest.raises(plboost.DataError, match=r"(?s)'v' has dtype List\(Float64\).*list.to_array"):
        frame.with_columns(v=pl.concat_list("x", "x")).boost.fit("y")
    with pytest.raises(plboost.DataError, match=r"'tags' holds categories.*trained on tags"):
        fitted("tags").predict(frame.with_columns(tags="text"))
    with pytest.raises(plboost.DataError, match=r"'text' holds tags"):
        fitted("text").predict(frame.with_columns(text="tags"))
    for options in ({"text": "x"}, {"text": "y"}, {"text": "text", "categorical": "text"}):
        with pytest.raises(plboost.OptionError, match="`text`"):
            frame.boost.fit("y", **options)


def test_options_override_the_choice():
    frame = table()[0].drop("tags")
    assert not encodings(frame.boost.fit("y", text=[], **FEW))
    assert not encodings(frame.boost.fit("y", categorical="text", **FEW))
    few = pl.DataFrame({"job": ["senior cook", "junior cook", "senior clerk"] * 20, "y": [9.0, 1.0, 9.0] * 20})
    few = few.with_columns(job=pl.col("job") + " " + pl.int_range(pl.len()).cast(pl.String).str.replace(".*", "x"))
    new = pl.DataFrame({"job": ["Senior pilot", "Junior pilot"]})
    assert few.boost.fit("y", **FEW).predict(new).n_unique() == 1
    many = few.with_columns(pl.col("job") + pl.int_range(pl.len()).cast(pl.String)).head(30)
    senior, junior = many.boost.fit("y", text="job", **FEW).predict(new)
    assert senior > junior + 4


@pytest.mark.parametrize(
    ("form", "is_text"),
    [
        *(
            (form, True)
            for form in ("{a}, {b}, {c}", "t{a}|t{b}", "tag_{a};tag_{b}", "{w} {v}", "{w}-{v}", "{n}.5 kg")
        ),
        *(
            (form, False)
            for form in ("{w}-{n}", "{n}{C}", "UA {n}", "{n:08}V", "S{a}_D{b}", "{w}{n}@{v}.com", "{a},{n}")
        ),
    ],
)
def test_phrases_and_lists_are_text_and_codes_are_not(form, is_text):
    rng, words = np.random.default_rng(0), table()[1]
    values = {
        form.format(a=a, b=b, c=c, n=n, w=words[a], v=words[b], C="ABCDEF"[c % 6])
        for n, (a, b, c) in enumerate(rng.integers(20, size=(500, 3)))
    }
    assert looks_like_text(sorted(values)) == is_text


def test_names_keep_their_own_effects():
    rng, words = np.random.default_rng(0), table()[1]
    first, last = rng.integers(24, size=(2, 3000))
    names = np.char.add(np.char.add(words[first], " "), words[30 + last])
    frame = pl.DataFrame({"name": names, "y": rng.normal(size=(24, 24))[first, last]})
    plain, model = (frame.head(2000).boost.fit("y", **FEW, **options) for options in ({"text": []}, {}))
    assert r2(model, frame.tail(1000)) > r2(plain, frame.tail(1000)) - 0.12 > 0.7


def test_numbers_with_units_keep_their_order():
    power = np.random.default_rng(0).uniform(40, 2000, 800).round(1)
    frame = pl.DataFrame({"power": [f"{each:,} bhp" for each in power], "y": power})
    assert r2(frame.head(400).boost.fit("y", **FEW), frame.tail(400)) > 0.99


@BOTH
def test_it_all_stays_under_the_name_of_the_column(name):
    (frame, words), model = table(), fitted(name)
    assert set(model.importance()["feature"]) == {"x", name}
    assert any(words[0] in each for each in encodings(model))
    shap = model.predict(frame, "shap").struct.unnest()
    assert shap.columns == ["x", name, "(base)"]
    np.testing.assert_allclose(shap.sum_horizontal(), model.predict(frame), atol=1e-9)
    assert len(model.partial_dependence(frame.head(50), name, grid=3)) == 3
    assert model.plot.shap(frame.head(50)).to_dict() and model.plot.tree(0).to_dict()


@BOTH
def test_rare_words_are_not_kept(name):
    is_rare = pl.int_range(pl.len()) < 4
    frame = table()[0].with_columns(
        text=pl.when(is_rare).then(pl.lit("zzqqzz")).otherwise("text"),
        tags=pl.when(is_rare).then(pl.lit(["zzqqzz"])).otherwise("tags"),
        y=pl.col("y") + 50 * is_rare,
    )
    assert b"zqqz" not in frame.boost.fit("y", features=["x", name], **FEW).to_bytes()


def test_noise_does_no_harm_and_ids_are_not_split():
    rng, (frame, _), (test, _) = np.random.default_rng(0), table(), table(1)
    frame, test = (each.with_columns(y=pl.col("x") + rng.normal(size=len(each))) for each in (frame, test))
    plain = frame.boost.fit("y", features=["x"], **FEW)
    assert r2(frame.boost.fit("y", **FEW), test) > r2(plain, test) - 0.02
    ids = {"a": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(1500)], "b": [f"user {k}" for k in range(1500)]}
    model = frame.select("x", "y").hstack(pl.DataFrame(ids)).boost.fit("y", **FEW)
    assert not encodings(model) and len(model.predict(test)) == len(test)


@pytest.mark.parametrize(
    ("n_rows", "options"),
    [
        (400, {"max_leaves": 4}),
        (400, FEW | {"valid": 0.2, "subsample": 0.7}),
        (12_000, {"n_estimators": 3, "valid": 0.2}),
    ],
)
def test_the_same_rows_give_the_same_model(n_rows, options, tmp_path):
    frame = table(0, "latin", n_rows)[0].with_columns(pl.when(pl.col("x") < 2).then(pl.col("text", "tags")))
    expected = frame.boost.fit("y", **options).to_bytes()
    shuffled = frame.sample(fraction=1, shuffle=True, seed=1)
    chunked = pl.concat([shuffled[:77], shuffled[77:]], rechunk=False)
    assert chunked.lazy().boost.fit("y", **options).to_bytes() == expected
    assert frame.cast({"text": pl.Categorical}).boost.fit("y", **options).to_bytes() == expected
    shares, checked = deal(n_rows, 3), checked_options(options | {"n_threads": 1})

    def fit(comm):
        return fit_as_worker(comm, {"partitions": {comm.rank: frame[shares[comm.rank]].lazy()}}, "y", checked)

    assert set(on_machines(3, fit)) == {expected}
    given = {"valid": options["valid"]} if "valid" in options else {}
    plboost.Dataset(frame, "y", **given).save(tmp_path / "d")
    others = {name: value for name, value in options.items() if name != "valid"}
    assert plboost.load_dataset(tmp_path / "d").fit(**others).to_bytes() == expected


@BOTH
def test_saving_exporting_and_training_on(name, tmp_path):
    model, test = fitted(name), table(1)[0].with_columns(pl.when(pl.col("x") < 1).then(pl.col("text", "tags")))
    saved, expected = model.to_bytes(), model.predict(test)
    assert saved[8] == 2 and plboost.load(io.BytesIO(saved)).predict(test).equals(expected)
    with pytest.warns(plboost.BoostWarning, match="misread .x. as"):
        inputs = test.select(model.to_xgboost(tmp_path / "m.json"))
    booster = xgboost.Booster(model_file=tmp_path / "m.json")
    np.testing.assert_allclose(booster.inplace_predict(inputs.to_numpy()), expected, atol=1e-4)
    more = table(2)[0].boost.fit("y", init_model=model, n_estimators=20, max_depth=3)
    assert r2(plboost.load(io.BytesIO(more.to_bytes())), table(1)[0]) > r2(model, table(1)[0])


def test_a_checkpoint_resumes_to_the_same_model(tmp_path):
    frame, options = table()[0], FEW | {"n_estimators": 6, "checkpoint": tmp_path / "c"}
    frame.boost.fit("y", **options, callbacks=[lambda round: round.round == 3])
    assert (
        frame.boost.fit("y", **options).to_bytes() == frame.boost.fit("y", **FEW | {"n_estimators": 6}).to_bytes()
    )


@BOTH
def test_the_advised_memory_limit_holds(name):
    frame, options, limit = table(0, "latin", 60_000)[0].select("x", name, "y"), FEW | {"n_estimators": 1}, 1000
    fitted(name)
    for _ in range(4):
        tracemalloc.start()
        try:
            frame.boost.fit("y", **options, memory_limit=limit)
            peak = tracemalloc.get_traced_memory()[1]
            break
        except plboost.OptionError as error:
            limit = int(re.search(r"(\d+)MB", str(error))[1]) * 10**6
        finally:
            tracemalloc.stop()
    assert limit / 5 < peak <= limit
