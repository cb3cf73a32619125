"""Settings of the whole process."""

import jax

from jaxflow.files import cache_folder
from jaxflow.ops.memory import GLIBC

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def tune_process() -> None:
    """Keep compiled programs between runs, and memory between steps. The library's main calls do this themselves."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
    if GLIBC:
        # XLA frees a step's buffers at its end. By default glibc then returns them to the kernel, and a
        # CPU spends much of the next step on page faults.
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            GLIBC.mallopt(option, value)
