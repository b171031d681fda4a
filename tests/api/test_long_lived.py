"""A process that lives long, or forks."""

import sys

import pytest
from frames import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and fork")

SETUP = """
import gc, os, re, sys, threading, warnings
from pathlib import Path
import numpy as np, polars as pl, plboost

def made(seed):
    x, code = np.random.default_rng(seed).integers(0, 8, (2, 200))
    return pl.DataFrame({"x": x * 0.5, "label": [f"{seed} {each}" for each in code], "y": x + code * 1.0})
"""

MANY_FITS = """
def held():
    anonymous = int(re.search(r"RssAnon:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    n_files = len(os.listdir("/proc/self/fd"))
    return np.array([anonymous, sys.getallocatedblocks(), n_files, threading.active_count()])

for number in range(1100):
    if number == 100:
        gc.collect()
        before = held()
    frame = made(number)
    options = [{}, {"valid": 0.2}, {"memory_limit": "20KB"}, {"n_threads": 2}][number % 4]
    source = frame.lazy() if "memory_limit" in options else frame
    source.boost.fit("y", n_estimators=1, **{"n_threads": 1} | options).predict(frame)
gc.collect()
print(*held() - before)
"""

FORKED = """
import multiprocessing
warnings.simplefilter("ignore")  # both Python and Polars advise against forking a process that has threads
frame = made(0)

def work(_):
    model = frame.boost.fit("y", n_estimators=5, valid=0.2, n_threads=2)
    return model.to_bytes(), model.predict(frame).to_list(), plboost.load(saved).predict(frame).to_list()

saved = frame.boost.fit("y", n_estimators=3, n_threads=2).to_bytes()
expected = work(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(work, range(4)).get(120) == [expected] * 4)
"""


def test_a_thousand_fits_hold_memory_steady():
    n_bytes, n_objects, n_files, n_threads = map(int, python(SETUP + MANY_FITS).split())
    assert n_bytes < 8 * 2**20
    assert n_objects < 1000
    assert (n_files, n_threads) == (0, 0)


def test_workers_that_are_forked_after_a_fit_give_the_same_results():
    assert python(SETUP + FORKED) == "True"
