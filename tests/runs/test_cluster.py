"""Clusters, with the variables that their launchers set in place of the hardware."""

import os

import jax
import pytest

from jaxflow import InputError
from jaxflow.cli.main import main
from jaxflow.runs.cluster import join_cluster
from tests.cli.test_commands import TINY

EIGHT = "0,1,2,3,4,5,6,7"


def slurm(rank, tasks, on_node, **more):
    first = rank - rank % on_node
    ranks = ",".join(map(str, range(first, first + on_node)))
    variables = {"PROCID": rank, "STEP_NUM_TASKS": tasks, "LOCALID": rank % on_node, "GTIDS": ranks}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()} | more


@pytest.fixture
def launch(monkeypatch):
    """Sets a launcher's variables, and returns the settings that JAX gets. jax.distributed cannot be started."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "OMPI_", "CUDA_VISIBLE", "ROCR_"))]:
        monkeypatch.delenv(name)
    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", None)

    def launch(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return settings

    return launch


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        (slurm(11, 32, 8, SLURM_GPUS_PER_TASK="1", CUDA_VISIBLE_DEVICES="0"), "all"),
        (slurm(11, 32, 4, SLURM_GPUS_PER_TASK="a100:2", CUDA_VISIBLE_DEVICES="6,7"), "all"),
        (slurm(11, 32, 8, SLURM_GPUS_PER_TASK="1", CUDA_VISIBLE_DEVICES=EIGHT), "3"),  # --gpu-bind=none
        (slurm(11, 32, 8, CUDA_VISIBLE_DEVICES="3"), "0"),  # --gpu-bind=single:1
        (slurm(11, 32, 1, CUDA_VISIBLE_DEVICES=EIGHT), "all"),
        (slurm(11, 32, 1), "all"),
        (slurm(11, 32, 2, SLURM_GPUS_ON_NODE="4", CUDA_VISIBLE_DEVICES="2,3"), "all"),  # srun --gpus-per-task=2
        (slurm(11, 32, 2, SLURM_GPUS_ON_NODE="4", CUDA_VISIBLE_DEVICES="0,1,2,3"), "1,3"),  # srun --gpus-per-node=4
        (slurm(11, 32, 8, CUDA_VISIBLE_DEVICES=EIGHT), "3"),
        (slurm(11, 32, 2, CUDA_VISIBLE_DEVICES=EIGHT), "1,3,5,7"),
        (slurm(11, 32, 8), "3"),
        (
            slurm(0, 4, 1)
            | {
                f"OMPI_COMM_WORLD_{n}": v
                for n, v in {"RANK": "11", "SIZE": "32", "LOCAL_RANK": "3", "LOCAL_SIZE": "8"}.items()
            },
            "3",
        ),
    ],
)
def test_a_task_gets_its_shard_and_its_gpus_without_jax_distributed(variables, gpus, launch):
    settings = launch(variables)
    assert join_cluster(None, None) == (11, 32)
    assert settings.get("jax_cuda_visible_devices", "all") == gpus


def test_the_hosts_of_a_pod_are_joined(launch, monkeypatch):
    started = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *arguments, **_: started.append(arguments))
    monkeypatch.setattr(jax, "process_index", lambda: 2)
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    assert join_cluster(None, None) == (2, 4) and started == [(None, None, None)]


def test_a_batch_script_without_srun_is_not_taken_for_one_of_its_tasks(launch, monkeypatch):
    def initialize(*_, **__):
        raise ValueError("coordinator_address should be defined.")

    launch({"SLURM_PROCID": "0", "SLURM_NTASKS": "8", "SLURM_LOCALID": "0", "SLURM_GTIDS": "0"})
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(InputError, match="with srun"):
        join_cluster(None, None)


def test_a_task_names_its_devices_and_does_its_part_though_the_other_never_starts(launch, tmp_path, caplog):
    (tmp_path / "own.py").write_text("def network(frames): return frames[0, ..., :2] + frames.mean()")
    options = [f"--workdir={tmp_path}", f"--config.network={tmp_path}/own.py:network", "--eval_grid.defense=none"]
    for rank in (1, 0):
        assert not (tmp_path / "report.html").exists()
        launch(slurm(rank, 2, 2))
        assert main(["sweep", TINY, "--distributed", "--grid.seed=0,1", *options]) == 0
        assert len(list(tmp_path.glob("store/runs/*"))) == 2 - rank
        assert f"Shard {rank}/2 runs on {jax.local_device_count()} x {jax.devices()[0].device_kind}" in caplog.text
    assert (tmp_path / "report.html").exists()
