"""What the benchmarks share: random weights, and the time of a patch-step in jaxflow and in torchvision."""

import math
import time
from typing import Any

import numpy as np

from jaxflow.arrays import Size
from jaxflow.networks import build_network
from jaxflow.runs.training import Trainer
from jaxflow.weights.fill import parameters

TORCHVISION_NAMES = {"raft": "raft_large", "raft_small": "raft_small"}
WARM_UP = 2  # steps that are not timed; a program's first one also takes memory from the system


def random_weights(name: str) -> dict[str, np.ndarray]:
    network, generator = build_network(name), np.random.default_rng(0)
    weights = {}
    for key, parameter in parameters(network, network.key_layouts[0]):
        values = generator.random(parameter.stored_shape, np.float32)
        fan_in = math.prod(parameter.shape[:-1])
        weights[key] = values if key.endswith("running_var") else (2 * values - 1) / math.sqrt(fan_in)
    if name == "pwcnet":  # the unused layer by which NVlabs' files show their channel order
        weights["deconv2.weight"] = np.zeros((2, 2, 4, 4), np.float32)
    return weights


def patch_step_ms(trainer: Trainer) -> float:
    """Train, and return the mean time of a patch-step after the warm-up, loading included."""
    times: list[float] = []
    list(trainer.train([0], callback=lambda _: times.append(time.perf_counter())))
    return 1000 * float(np.mean(np.diff(times[WARM_UP - 1 :]))) / len(trainer.settings)


def torchvision_ms(
    name: str, size: Size, patch_size: int, population: int, steps: int, bfloat16: bool, compiled: bool
) -> float:
    """PyTorch at its best: one batch, a shared clean flow, channels last; no loading, pose or defense."""
    import torch
    from torchvision.models import optical_flow

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    module = getattr(optical_flow, TORCHVISION_NAMES[name])().eval().requires_grad_(False)
    module.to(device, memory_format=torch.channels_last)
    frames = torch.rand(2, 1, 3, *size, device=device)
    patches = torch.zeros(population, 3, patch_size, patch_size, device=device, requires_grad=True)

    def flow_of(frames: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            return module(*(2 * frame.contiguous(memory_format=torch.channels_last) - 1 for frame in frames))[-1]

    estimate = torch.compile(flow_of, dynamic=False) if compiled else flow_of

    def train(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            attacked = frames.repeat(1, population, 1, 1, 1)
            attacked[..., :patch_size, :patch_size] = (patches.tanh() + 1) / 2
            loss = torch.cosine_similarity(estimate(attacked), estimate(frames)).mean()
            patches.data -= 0.1 * torch.autograd.grad(loss, patches)[0].sign()
        patches.detach().cpu()  # which waits for the device
        return time.perf_counter() - start

    train(WARM_UP)
    return 1000 * train(steps) / (steps * population)
