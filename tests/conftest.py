import pytest
from hypothesis import HealthCheck, settings

from tests.downloads import download_for

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

WITH_ENGINES = {"installs", "newest", "own_engine", "plugin", "server", "shared_engine"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all tests that start engines, so that they never compete for the cores."""
    for item in items:
        folder = item.path.parent.name
        if folder != "formats":  # Its models are tiny, so either worker may take them.
            group = "engines" if folder in WITH_ENGINES else "others"
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish(session):
    if not session.config.option.collectonly:
        download_for(session.items)
