import os

import pytest
from hypothesis import HealthCheck, settings

from convtool.engine import cuda
from convtool.passes import driver

driver.IS_STRICT = True  # rules that go in circles fail the test

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and cuda.find_gpu() is None:
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("download") and os.environ.get("CONVTOOL_TEST_DOWNLOADS") != "1":
        pytest.skip("downloads real models; set CONVTOOL_TEST_DOWNLOADS=1")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
