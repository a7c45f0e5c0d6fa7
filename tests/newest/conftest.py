import pytest

from tests.plugins import vllm_plugin


@pytest.fixture(scope="package", autouse=True)
def bare_platform(tmp_path_factory):
    register = "tests.newest.bare_platform:register"
    with vllm_plugin(tmp_path_factory.mktemp("platform"), "platform", register):
        yield
