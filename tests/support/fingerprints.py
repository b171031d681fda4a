"""Digests of a broad set of models and their predictions. Run as a script, it prints them for another process."""

import hashlib

import jobs
import numpy as np
import polars as pl
from frames import raw


def fits():
    for job in jobs.JOBS:
        yield job, jobs.data(job), {"job": job}
    frame, rng = jobs.data("binary"), np.random.default_rng(0)
    sparse = frame.hstack(pl.DataFrame(rng.random((len(frame), 20)) * (rng.random((len(frame), 20)) < 0.03)))
    yield "sparse", sparse, {"job": "binary"}
    yield "sampled", frame, {"job": "binary", **jobs.SAMPLING, **jobs.POLICIES["lossguide"]}
    yield "by gradient", frame, {"job": "binary", "subsample": 0.5, "sampling_method": "gradient_based"}
    words = pl.Series([" ".join(f"Wört{each}" for each in row) for row in rng.integers(40, size=(len(frame), 3))])
    yield "text", frame.with_columns(text=words, tags=words.str.split(" ")), {"job": "binary"}
    yield "automatic", frame, {"job": "binary", "n_estimators": None}


def fingerprints():
    for name, frame, options in fits():
        model = jobs.fit(frame=frame, n_threads=2, **options)
        shap = model.predict(frame.head(40), "shap").to_list()
        parts = model.to_bytes(), raw(model, frame).tobytes(), repr(shap).encode()
        yield f"{name}: {' '.join(hashlib.sha256(part).hexdigest()[:16] for part in parts)}"


if __name__ == "__main__":
    print(*fingerprints(), sep="\n")
