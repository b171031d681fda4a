"""Settings for the whole suite."""

from hypothesis import HealthCheck, settings


def pytest_ignore_collect(collection_path):
    """Only the package has doctests. Looking for them here would import scripts, and so run them."""
    return (collection_path.suffix == ".py" and not collection_path.name.startswith("test_")) or None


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
