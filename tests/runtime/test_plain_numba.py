"""Whole fits with the short cuts switched off: the path that every later Numba takes."""

import os
import subprocess
import sys
from pathlib import Path

import fingerprints
import pytest

import plboost
from plboost.runtime.numba_internals import HAS_SHORT_CUTS


@pytest.mark.skipif(not HAS_SHORT_CUTS, reason="the whole suite runs without them")
def test_models_and_predictions_have_the_same_bytes_without_the_short_cuts():
    variables = {"PLBOOST_PLAIN_NUMBA": "1", "PYTHONPATH": str(Path(plboost.__file__).parents[1])}
    plain = subprocess.check_output([sys.executable, fingerprints.__file__], env=os.environ | variables, text=True)
    assert plain.splitlines() == list(fingerprints.fingerprints())
