import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

WITH_ENGINES = {"engine", "installs", "newest", "process", "server"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all tests that start engines, so that they never compete for the cores."""
    for item in items:
        folder = item.path.parent.name
        item.add_marker(pytest.mark.xdist_group("engines" if folder in WITH_ENGINES else "others"))
