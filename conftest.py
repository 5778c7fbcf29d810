"""Settings and fixtures for the tests and the doctests."""

import os
from pathlib import Path

import jax
import pytest

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    """Run a test in both precisions, and give it the dtype's name."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture(scope="module")
def quick_compilation():
    """Compile without LLVM's optimizations: for small runs whose subject is not rounding."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
    jax.clear_caches()  # Other modules must test the programs that users get.


@pytest.fixture
def compilations():
    """A list that grows by one each time XLA compiles a program."""
    seen = []

    def record(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield seen
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(scope="session")
def mnist_folder():
    if "JAXBOUND_DATA" not in os.environ:
        pytest.skip("set JAXBOUND_DATA to a folder that holds mnist/")
    return Path(os.environ["JAXBOUND_DATA"], "mnist")
