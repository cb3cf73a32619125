"""Whether a compiled program fits into a device, and running programs so that they do."""

import ctypes
import gc
import platform
from pathlib import Path
from typing import Any

import jax
import psutil

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_MAPPING_LIMIT = Path("/proc/sys/vm/max_map_count")
_USABLE = 0.85
_KEPT_PERCENT = 40  # of the machine's memory


def bytes_needed(program: jax.stages.Compiled) -> int:
    usage: Any = program.memory_analysis()
    return usage.temp_size_in_bytes + usage.argument_size_in_bytes


def bytes_to_spare(busy_devices: int) -> int:
    """On each device; those of a CPU share its memory. Not what is free now, which would vary from run to run."""
    if statistics := jax.local_devices()[0].memory_stats():
        return int(_USABLE * statistics["bytes_limit"])
    return int(_USABLE * psutil.virtual_memory().total / busy_devices)


def is_exhausted(error: jax.errors.JaxRuntimeError) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def in_turn(result: Any) -> Any:
    """On a CPU, wait for a program's result. Queued programs would overlap there, each with its own memory."""
    if jax.default_backend() == "cpu":
        jax.block_until_ready(result)
        # The next program may not fit into the gap that this one leaves, and would then take as much again.
        if GLIBC and psutil.Process().memory_percent() > _KEPT_PERCENT:
            GLIBC.malloc_trim(0)
    return result


def make_room_for_programs() -> None:
    """Forget compiled programs if there are many. On a CPU one can take thousands of the mappings that Linux
    allows a process, and the compiler crashes when they run out."""
    if (
        _MAPPING_LIMIT.exists()
        and Path("/proc/self/maps").read_bytes().count(b"\n") > int(_MAPPING_LIMIT.read_text()) / 2
    ):
        jax.clear_caches()
        gc.collect()


def shortage(work: str, needed: int, limit: int) -> str:
    return f"{work} needs {needed / 1e9:.1f} GB, but a device can spare {limit / 1e9:.1f} GB."
