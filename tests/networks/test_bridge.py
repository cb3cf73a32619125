import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow.data import open_dataset, unit_range
from tests.reference import flow_and_gradient, relative_error, synthetic_checkpoint

models = pytest.importorskip("torchvision.models.optical_flow", reason="needs torch and torchvision")
torch = pytest.importorskip("torch")


def test_torchvisions_raft_small_agrees_with_the_port_through_the_bridge():
    weights, module = synthetic_checkpoint("raft_small_torchvision"), models.raft_small()
    module.load_state_dict({key: torch.tensor(np.asarray(value)) for key, value in weights.items()})
    bridged = jax.tree_util.Partial(jaxflow.networks.from_torch(module, value_range=(-1, 1), size_multiple=8))
    frames = unit_range(open_dataset("procedural:0", size=(130, 141)).frames(0))
    flow, gradient = flow_and_gradient(bridged, frames)
    wanted_flow, wanted_gradient = flow_and_gradient(jaxflow.load_network("raft_small", weights), frames)
    assert relative_error(flow, np.asarray(wanted_flow)) < 3e-4
    assert relative_error(gradient, np.asarray(wanted_gradient)) < 2e-2
    np.testing.assert_allclose(jax.vmap(bridged)(jnp.stack([frames, frames[::-1]]))[0], flow, atol=1e-4)
