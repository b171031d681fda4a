"""A fit that stops early on one of scikit-learn's metrics gives the same bytes wherever it runs."""

import seams
from cuda_cases import emulated, on_linux
from decisions import FEATURES, table
from distributed import Client

import plboost.dask

ROWS = table().lazy()
OPTIONS = {"features": FEATURES, "weight": "w", "valid": 0.3, "n_estimators": 12, "max_depth": 3}
OPTIONS |= {"learning_rate": 1.0, "early_stopping_rounds": 2, "n_threads": 1}
OF_CLASSES = ["accuracy", "balanced_accuracy", "precision", "recall", "brier", "f1"]
ASKED = {"flag": OF_CLASSES, "kind": OF_CLASSES, "amount": ["mape", "r2"]}


def models(fit=ROWS.boost.fit, **options):
    return [fit(target, metric=names, **OPTIONS, **options).to_bytes() for target, names in ASKED.items()]


def test_on_pages():
    with seams.small_pages(128):
        paged = models()
    assert paged == models()


@on_linux
def test_on_the_emulated_gpu():
    with emulated():
        assert models(device="cuda") == models()


def test_on_dask():
    local = {"host": "tcp://127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, processes=False, set_as_default=False, **local) as client:
        found = models(
            lambda target, **options: plboost.dask.fit(client, [ROWS[:200], ROWS[200:]], target, **options)
        )
    assert found == models()
