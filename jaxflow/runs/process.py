"""Settings of the whole process, which commands make at their start and the library leaves alone."""

import os

import jax

from jaxflow.files import cache_folder
from jaxflow.ops.memory import GLIBC

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def tune_process() -> None:
    """Keep compiled programs between runs, and memory between steps. Call it before any computation."""
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
    if jax.config.values["jax_num_cpu_devices"] > 1 or "platform_device_count" in os.environ.get("XLA_FLAGS", ""):
        # With no more threads than CPU devices, a host callback waits for ever for the copy of its input.
        os.environ.setdefault("PJRT_NPROC", str(max(16, 2 * (os.cpu_count() or 1))))
    if GLIBC:
        # XLA frees a step's buffers at its end. By default glibc then returns them to the kernel, and a
        # CPU spends much of the next step on page faults.
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            GLIBC.mallopt(option, value)
