"""`help()` describes every public name, in Polars' form. The examples themselves run as doctests."""

import inspect
import re

import polars as pl
import pytest

import plboost
import plboost.dask
import plboost.sklearn
from plboost.options import DECLARED

FRAME = pl.DataFrame({"x": range(20), "y": range(20)})


def public_names():
    """All that the modules export, and what plboost defines on their classes and on those that they lead to."""
    found = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (plboost, plboost.dask, plboost.sklearn)
        for name in module.__all__
    }
    classes = [each for each in found.values() if inspect.isclass(each)]
    for owner in [*classes, type(FRAME.boost), plboost.Model.plot.fget.__annotations__["return"]]:
        for name, member in inspect.getmembers(owner):
            module = getattr(getattr(member, "fget", member), "__module__", "")
            if name[0] != "_" and module.startswith("plboost"):
                found[f"{owner.__name__}.{name}"] = member
    return found


def sections(member):
    parts = re.split(r"^(\w+)\n-+\n", inspect.getdoc(member), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def described_parameters(member):
    """The names that have a description below them."""
    entries = re.findall(r"^(\S.*)\n    \S", sections(member).get("Parameters", ""), re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


PUBLIC = public_names()
CALLABLE = {
    name: each
    for name, each in PUBLIC.items()
    if callable(each) and not (inspect.isclass(each) and issubclass(each, Exception))
}
LISTING_OPTIONS = {"plboost.fit": ["data", "target"], "BoostNamespace.fit": ["target"]}


def test_the_search_reaches_each_kind_of_name():
    assert {"plboost.dask.fit", "Model.save", "Plots.tree", "BoostClassifier.fit", "Dataset.close"} < set(CALLABLE)
    assert {"Model.features", "plboost.DataError"} < set(PUBLIC) - set(CALLABLE)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_starts_with_a_summary(name):
    assert PUBLIC[name].__doc__.partition("\n")[0].endswith(".")


@pytest.mark.parametrize("name", CALLABLE)
def test_a_callable_has_an_example_and_says_what_it_returns(name):
    member = CALLABLE[name]
    assert ">>> " in sections(member)["Examples"]
    returns = inspect.isfunction(member) and member.__annotations__["return"] not in (None, "None")
    assert ("Returns" in sections(member)) == returns


@pytest.mark.parametrize("name", [name for name in CALLABLE if name != "plboost.Model"])  # users never call it
def test_each_parameter_is_described(name):
    if name in LISTING_OPTIONS:
        expected = [*LISTING_OPTIONS[name], *DECLARED]
    elif name.startswith("plboost.sklearn."):
        expected = ["random_state", "n_jobs", "**options"]
    else:
        parameters = inspect.signature(CALLABLE[name]).parameters.values()
        expected = [
            "**" * (each.kind == each.VAR_KEYWORD) + each.name for each in parameters if each.name != "self"
        ]
    assert described_parameters(CALLABLE[name]) == expected


@pytest.mark.parametrize("fit", [plboost.fit, FRAME.boost.fit])
def test_an_option_is_listed_with_its_values_and_default(fit):
    entry = re.search(r"^max_bin\n((?:    .*\n)+)", inspect.getdoc(fit), re.MULTILINE)[1]
    assert " ".join(entry.split()).startswith(DECLARED["max_bin"].description)
    assert "65536" in entry.replace(",", "")
    assert "Default: 256." in " ".join(entry.split())
