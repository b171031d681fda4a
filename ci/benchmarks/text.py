"""A fit and a prediction on a million distinct ten-word texts, against scikit-learn's `CountVectorizer` alone.

The words follow Zipf's law over a vocabulary of 50,000. The fit has 100 rounds, and includes reading the text.
"""

import argparse
import sys

import numpy as np
import polars as pl
from explain import best_seconds
from sklearn.feature_extraction.text import CountVectorizer

import plboost

_N_WORDS, _LENGTH = 50_000, 10


def reviews(n_rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = pl.Series(["".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(_N_WORDS)])
    shares = 1 / np.arange(1, _N_WORDS + 1)
    chosen = rng.choice(_N_WORDS, (n_rows, _LENGTH), p=shares / shares.sum())
    x = rng.normal(size=n_rows)
    y = x + rng.normal(size=_N_WORDS)[chosen].sum(axis=1) + rng.normal(size=n_rows)
    text = pl.concat_str([words.gather(each).alias(str(at)) for at, each in enumerate(chosen.T)], separator=" ")
    return pl.DataFrame({"x": x, "y": y}).with_columns(text=text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()

    frame, models = reviews(arguments.rows), []
    texts = frame["text"].to_list()
    plboost.fit(frame.head(20_000), "y", n_estimators=2, progress=False).predict(frame.head())
    peer = best_seconds(lambda: CountVectorizer().fit_transform(texts), arguments.repeats)
    fit = best_seconds(
        lambda: models.append(plboost.fit(frame, "y", n_estimators=100, progress=False)), arguments.repeats
    )
    predict = best_seconds(lambda: models[0].predict(frame), arguments.repeats)
    print("| Step | Seconds | Over CountVectorizer |\n|---|---:|---:|")
    for name, seconds in {"CountVectorizer": peer, "fit": fit, "predict": predict}.items():
        print(f"| {name} | {seconds:.2f} | {seconds / peer:.2f} |")
    return int(fit > 2 * peer or predict > peer / 2)


if __name__ == "__main__":
    sys.exit(main())
