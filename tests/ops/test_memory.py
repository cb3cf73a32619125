import pathlib
import sys

import jax
import jax.numpy as jnp
import pytest

from jaxflow.ops import memory


@pytest.mark.skipif(sys.platform != "linux" or jax.default_backend() != "cpu", reason="the limit is Linux's, on a CPU")
def test_programs_give_their_mappings_back_before_those_run_out(tmp_path, monkeypatch):
    def mappings():
        return pathlib.Path("/proc/self/maps").read_bytes().count(b"\n")

    function, before = jax.jit(jnp.cumsum), mappings()
    for length in range(100, 120):
        function(jnp.ones(length))
    full = mappings()
    monkeypatch.setattr(memory, "_MAPPING_LIMIT", tmp_path / "limit")
    (tmp_path / "limit").write_text(str(full))
    memory.make_room_for_programs()
    assert mappings() < (before + full) / 2
