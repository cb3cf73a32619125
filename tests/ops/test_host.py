import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow import InputError
from jaxflow.ops.host import call_on_host


def test_the_cpu_joins_a_list_of_platforms_that_lacks_it():
    program = "import jax, jaxflow.ops.host; print(jax.config.jax_platforms)"
    environment = os.environ | {"JAX_PLATFORMS": "cuda"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "cuda,cpu\n"


def test_a_callback_without_a_cpu_platform_is_refused_before_it_runs(monkeypatch):
    def unknown(backend):
        raise RuntimeError(f"Unknown backend {backend}. Available backends are ['cuda']")

    monkeypatch.setattr(jax, "local_devices", unknown)
    with pytest.raises(InputError, match="JAX_PLATFORMS=cuda,cpu"):
        jax.eval_shape(lambda values: call_on_host(np.negative, values, values), jnp.ones(3))
