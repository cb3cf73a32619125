"""Settings of the whole process."""

import jax

from jaxflow.errors import InputError
from jaxflow.files import cache_folder
from jaxflow.ops.memory import GLIBC

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_LONGEST_LEAD = 7 * 24 * 3600  # seconds that a finished host waits for the others


def tune_process() -> None:
    """Keep compiled programs between runs, and memory between steps. The library's main calls do this themselves."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
    if GLIBC:
        # XLA frees a step's buffers at its end. By default glibc then returns them to the kernel, and a
        # CPU spends much of the next step on page faults.
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            GLIBC.mallopt(option, value)


def join_hosts(coordinator: str | None, shard: tuple[int, int] | None) -> tuple[int, int]:
    """Start jax.distributed and return this process's shard. Runs need no collectives, so that is all it is for."""
    if bool(coordinator) != bool(shard):
        raise InputError("Give either --distributed alone, or --coordinator=HOST:PORT with --share=INDEX/COUNT.")
    index, count = shard or (None, None)
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            shutdown_timeout_seconds=_LONGEST_LEAD,
            coordinator_bind_address=coordinator,
        )
    except ValueError as error:
        raise InputError(f"Found no cluster ({error}).\nGive --coordinator and --share.") from error
    return jax.process_index(), jax.process_count()
