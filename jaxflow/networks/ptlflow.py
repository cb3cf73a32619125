"""The networks of ptlflow (Morimitsu), through the PyTorch bridge."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxflow.arrays import Flow, Frames
from jaxflow.errors import InputError, check_choice
from jaxflow.networks.bridge import from_torch
from jaxflow.weights.checkpoint import read_checkpoint

_INSTALL = 'pip install ".[ptlflow]" && pip install --no-deps --ignore-requires-python ptlflow==0.4.2'


def from_ptlflow(name: str, weights: str | None = None, iterations: int | None = None) -> Callable[[Frames], Flow]:
    """One of ptlflow's networks for two frames. It runs on the GPU if both JAX and PyTorch have one.

    Args:
        name: One of `ptlflow.get_model_names()`.
        weights: The name of one of its checkpoints, which ptlflow downloads; by default `things`. Or a file:
            one of ptlflow's `.ckpt` files, or any other that holds the network's state dict.
        iterations: Of a recurrent network. By default ptlflow's.
    """
    try:
        import ptlflow
        import torch
    except ImportError as error:
        raise InputError(f"{error}. In jaxflow's folder, install ptlflow with:\n{_INSTALL}") from error

    check_choice("network of ptlflow", name, ptlflow.get_model_names())
    path = Path(weights := weights or "things").expanduser()
    if not path.is_file():
        checkpoints = getattr(ptlflow.get_model_reference(name), "pretrained_checkpoints", ())
        check_choice(f"checkpoint of ptlflow's {name}", weights, checkpoints)
        model = ptlflow.get_model(name, weights)
    elif path.suffix == ".ckpt":
        model = ptlflow.get_model(name, str(path))
    else:
        model = ptlflow.get_model(name)
        model.load_state_dict({key: torch.tensor(value) for key, value in read_checkpoint(path).items()})
    if iterations:
        if not hasattr(model, "iters"):
            raise InputError(f"ptlflow's {name} has no iterations to set.")
        model.iters = iterations

    class Adapter(torch.nn.Module):
        """ptlflow takes BGR in [0, 1], and pads or stretches the frames as each network needs."""

        def __init__(self) -> None:
            super().__init__()
            self.model = model.requires_grad_(False)

        def forward(self, *frames: Any) -> Any:
            return self.model({"images": torch.stack(frames, 1).flip(2)})["flows"][:, 0]

    on_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    return from_torch(Adapter().to("cuda" if on_gpu else "cpu"))
