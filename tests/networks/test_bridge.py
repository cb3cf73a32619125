import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow.cli.main import main
from jaxflow.data import open_dataset, unit_range
from jaxflow.networks.saving import as_checkpoint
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


class Difference(torch.nn.Module):
    """Its flow is the first two channels of the difference of the frames."""

    def __init__(self, how):
        super().__init__()
        self.how, self.batches = how, []

    def forward(self, first, second):
        self.batches.append(len(first))
        if self.how == "short of memory" and len(first) > 4:
            raise torch.OutOfMemoryError
        flow = 10 * (second - first)[:, :2] * first[:, :2]
        return {"only the first": flow[:1], "mixing": flow + first.mean()}.get(self.how, flow)


@pytest.mark.parametrize("backend", ["cpu", "tpu"])
@pytest.mark.parametrize(
    ("how", "last_batch"), [("in batches", 6), ("short of memory", 3), ("only the first", 1), ("mixing", 1)]
)
def test_a_batch_goes_through_at_once_unless_the_module_needs_single_pairs(how, last_batch, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)  # A TPU's arrays take the other way, by the host.
    module, pairs = Difference(how), jax.random.uniform(jax.random.key(0), (2, 3, 2, 5, 7, 3))

    def plain(frames):
        return 10 * (frames[1] - frames[0])[..., :2] * frames[0, ..., :2] + (how == "mixing") * frames[0].mean()

    def results(network):
        return jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(lambda frames: jnp.sum(network(frames) ** 2)))))(pairs)

    for found, wanted in zip(results(jaxflow.networks.from_torch(module)), results(plain), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    assert module.batches[-1] == last_batch


def test_hardened_weights_load_strictly_into_torchvisions_module(tmp_path):
    module = models.raft_large()
    torch.save(module.state_dict(), source := tmp_path / "raft.pth")
    changed = jax.tree.map(lambda weight: weight + 1, jaxflow.load_network("raft", source))
    before = {key: value.clone() for key, value in module.state_dict().items()}
    module.load_state_dict({key: torch.tensor(value) for key, value in as_checkpoint(changed, source).items()})
    for key, value in module.state_dict().items():
        np.testing.assert_array_equal(value, before[key] + value.is_floating_point())


def test_ptlflows_raft_small_agrees_with_the_port_on_the_published_weights(samples):
    pytest.importorskip("ptlflow")
    weights = str(samples / "weights/raft/raft-small.pth")
    frames = unit_range(open_dataset(f"kitti2015:{samples}/data/kitti2015", size=(131, 205)).frames(0))
    theirs = jax.tree_util.Partial(jaxflow.networks.from_ptlflow("raft_small", weights, iterations=12))
    found, wanted = (flow_and_gradient(one, frames) for one in (theirs, jaxflow.load_network("raft_small", weights)))
    print(errors := [relative_error(one, np.asarray(other)) for one, other in zip(found, wanted, strict=True)])
    assert errors[0] < 3e-4 and errors[1] < 2e-2


def test_a_network_of_ptlflow_is_attacked_from_the_command_line(tmp_path, capsys):
    ptlflow = pytest.importorskip("ptlflow")
    torch.manual_seed(0)
    torch.save({"state_dict": ptlflow.get_model("liteflownet").state_dict()}, checkpoint := tmp_path / "own.ckpt")
    flags = ["--config.network=ptlflow:liteflownet", "--config.train_data=procedural:1,1", "--config.size=60x70"]
    flags += ["--config.patch_size=16", "--config.steps=8", "--config.position=20,20", f"--workdir={tmp_path}/work"]
    assert main(["attack", *flags, "--config.weights=thing"]) == 1
    assert "things" in capsys.readouterr().err
    assert main(["attack", *flags, f"--config.weights={checkpoint}"]) == 0
    losses = np.loadtxt(tmp_path / "work/loss.csv", delimiter=",", skiprows=1)[:, 1]
    assert losses[-2:].mean() < losses[:2].mean()
