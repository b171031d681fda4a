"""Settings for the whole suite."""

from hypothesis import HealthCheck, settings

collect_ignore_glob = ["*conftest.py"]  # as modules to doctest, their names would clash

# The first example of a run may compile kernels, so nothing is timed.
settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
