"""A process's place in a cluster: its shard of the grid, and its part of the node's GPUs."""

import logging
import os
import platform
from collections import Counter
from typing import NamedTuple

import jax

from jaxflow.errors import InputError

_LONGEST_LEAD = 7 * 24 * 3600  # seconds that a finished host waits for the others
_VISIBLE_GPUS = {"jax_cuda_visible_devices": "CUDA_VISIBLE_DEVICES", "jax_rocm_visible_devices": "ROCR_VISIBLE_DEVICES"}


class _Task(NamedTuple):
    rank: int
    tasks: int
    rank_on_node: int
    tasks_on_node: int


def join_cluster(coordinator: str | None, shard: tuple[int, int] | None) -> tuple[int, int]:
    """Return this process's shard. Call this before JAX has touched a device.

    Runs need no collectives, so the tasks of Slurm and Open MPI stay independent. Under jax.distributed, one that dies
    would take the others with it, and only the first would write the compilation cache.
    """
    if bool(coordinator) != bool(shard):
        raise InputError("Give either --distributed alone, or --coordinator=HOST:PORT with --share=INDEX/COUNT.")
    if coordinator or not (task := _launched_task()):
        return _start_distributed(coordinator, shard)
    for setting, variable in _VISIBLE_GPUS.items():
        if own := _own_gpus(task, os.environ.get(variable)):
            jax.config.update(setting, ",".join(map(str, own)))
    return task.rank, task.tasks


def announce_devices(shard: tuple[int, int] | None) -> None:
    """Log them, so that a job which got no accelerator shows it."""
    kinds = Counter(device.device_kind for device in jax.local_devices())
    devices = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    who = "Shard {}/{} runs".format(*shard) if shard else "Running"
    logging.getLogger(__name__).info("%s on %s of the host %s.", who, devices, platform.node())


def _launched_task() -> _Task | None:
    """Open MPI comes first, since Slurm may have started its daemons."""
    variables = os.environ
    if "OMPI_COMM_WORLD_SIZE" in variables:
        return _Task(*(int(variables[f"OMPI_COMM_WORLD_{n}"]) for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")))
    if "SLURM_STEP_NUM_TASKS" in variables:  # A batch script has the other variables too, but is not one of the tasks.
        rank, tasks, rank_on_node = (int(variables[f"SLURM_{n}"]) for n in ("PROCID", "STEP_NUM_TASKS", "LOCALID"))
        return _Task(rank, tasks, rank_on_node, len(variables["SLURM_GTIDS"].split(",")))
    return None


def _own_gpus(task: _Task, visible: str | None) -> range | None:
    """Deal out the GPUs that the tasks of a node all see. None if those that this task sees are its own.

    If nothing lists the GPUs, the node is taken to have one for each task.
    """
    count = len(visible.split(",")) if visible else task.tasks_on_node
    # Of Slurm's commands only sbatch and salloc set the first variable, which may begin with the GPUs' type.
    requested = int(os.environ.get("SLURM_GPUS_PER_TASK", "0").rpartition(":")[2])
    even_part = int(os.environ.get("SLURM_GPUS_ON_NODE", "0")) // task.tasks_on_node
    if task.tasks_on_node == 1 or count <= max(requested, even_part):
        return None
    return range(task.rank_on_node % count, count, task.tasks_on_node)


def _start_distributed(coordinator: str | None, shard: tuple[int, int] | None) -> tuple[int, int]:
    """For the hosts of a TPU pod, which have to start together."""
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
        remedy = "Start the command with srun or mpirun, or give --share=INDEX/COUNT in place of --distributed."
        raise InputError(f"Found no cluster ({error}).\n{remedy}") from error
    return jax.process_index(), jax.process_count()
