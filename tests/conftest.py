import gc
import os
import pathlib

import jax
import jaxtyping
import pytest

# While tests run, every shape annotation is checked and implicit broadcasting of ranks is an error.
jaxtyping.install_import_hook("jaxflow", "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")
gc.set_threshold(50_000)  # by default the collector takes a quarter of the time of tracing a network


def configure(name, value):
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)  # for the processes that tests start


@pytest.fixture(autouse=True, scope="session")
def shared_programs(tmp_path_factory, worker_id):
    """Many tests compile the same programs. The workers share them for one run, which starts with none."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder if worker_id == "master" else folder.parent) / "programs"
    configure("jax_compilation_cache_dir", str(folder))
    configure("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXFLOW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True, scope="module")
def quick_compilation(request):
    """Compiling takes most of the time, and half as long without LLVM's optimiser."""
    configure("jax_disable_most_optimizations", not request.node.get_closest_marker("optimised"))


@pytest.fixture(autouse=True)
def room_for_programs():
    from jaxflow.ops.memory import make_room_for_programs  # after the import hook

    make_room_for_programs()


@pytest.fixture(scope="session")
def samples():
    """The folder with real data and published weights, which may not be part of this repository."""
    if not os.environ.get("JAXFLOW_TEST_DATA"):
        pytest.skip("needs real samples: set JAXFLOW_TEST_DATA (see docs/development.md)")
    return pathlib.Path(os.environ["JAXFLOW_TEST_DATA"]).resolve()
