"""What every network promises, whatever its weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError
from tests.reference import expected, flow_and_gradient, relative_error, synthetic_checkpoint, unit_range

RECURRENT = ["flowformer", "gma", "raft", "raft_small", "sea_raft_m", "sea_raft_s"]
OTHERS = ["back2future", "dicl", "flownet2", "flownetc", "flownetc_mini", "flownetc_robust", "pwcnet", "spynet"]
OTHERS += ["gmflow", "gmflow_refine"]


def load(name, **settings):
    weights = None if name == "flownetc_mini" else synthetic_checkpoint(name)
    return jaxflow.load_network(name, weights, **({"iterations": 2} if name in RECURRENT else {}), **settings)


def noise(*shape):
    return jax.random.uniform(jax.random.key(0), (*shape, 3))


@pytest.mark.parametrize("name", RECURRENT + OTHERS)
class TestEveryNetwork:
    def test_vmap_equals_a_loop_and_gradients_are_finite_at_a_tiny_odd_size(self, name):
        network = load(name)
        batch = noise(4, network.frame_count, 9, 35)
        batch = batch.at[2].set(0).at[3].set(1)  # flat and saturated frames reach exact zeros inside
        flows, gradients = jax.jit(jax.vmap(flow_and_gradient, (None, 0)))(network, batch)
        assert flows.shape == (4, 9, 35, 2)
        assert np.isfinite(flows).all() and np.isfinite(gradients).all()
        for frames, flow in zip(batch[:2], flows, strict=False):
            assert relative_error(flow, np.asarray(network(frames))) < 1e-4
        assert np.abs(gradients[0]).max() > 0

    def test_any_size_gives_flow_of_that_size(self, name):
        network = jaxflow.networks.build_network(name, **({"iterations": 1} if name in RECURRENT else {}))
        for size in ((1, 1), (65, 97), (120, 120), (480, 854), (720, 1280)):
            frames = jax.ShapeDtypeStruct((network.frame_count, *size, 3), jnp.float32)
            assert jax.eval_shape(jaxflow.Pipeline.__call__, jaxflow.Pipeline(network), frames).shape == (*size, 2)

    def test_flow_and_gradient_lower_for_accelerators_in_bfloat16(self, name, monkeypatch):
        network = load(name, precision="bfloat16")
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # the formulations that they would get
        weights, structure = jax.tree.flatten(network)
        function = jax.jit(lambda weights, frames: flow_and_gradient(jax.tree.unflatten(structure, weights), frames))
        frames = noise(network.frame_count, 130, 200)
        exported = jax.export.export(function, platforms=["cuda", "tpu"])(weights, frames)
        assert [(out.shape, out.dtype) for out in exported.out_avals] == [((130, 200, 2), "f4"), (frames.shape, "f4")]


@pytest.mark.parametrize("name", ["flowformer", "gma", "gmflow_refine", "raft_small", "sea_raft_s"])
def test_only_the_full_gradient_agrees_with_finite_differences(name):
    frames = unit_range(expected(name)["frames"][:, :64, :64])
    _, stopped = flow_and_gradient(load(name), frames)
    network = load(name, full_gradient=True)
    _, full = flow_and_gradient(network, frames)

    direction = (full - stopped) / jnp.linalg.norm(full - stopped)
    flows = (np.asarray(flow_and_gradient(network, frames + step * direction)[0], float) for step in (2e-3, -2e-3))
    ahead, behind = (np.mean(flow @ [1, 0.5] + 0.1 * (flow**2).sum(-1)) for flow in flows)
    slope = (ahead - behind) / 4e-3
    assert abs(slope - jnp.vdot(full, direction)) < 0.1 * abs(slope - jnp.vdot(stopped, direction))


@pytest.mark.parametrize(("name", "stages"), [("gmflow", 2), ("raft_small", 2), ("sea_raft_s", 3)])
def test_the_last_prediction_is_the_flow(name, stages):
    predictions, flow = jax.jit(lambda network, x: (network.predictions(x), network(x)))(load(name), noise(2, 9, 35))
    assert predictions.shape == (stages, 9, 35, 2)
    assert relative_error(predictions[-1], np.asarray(flow)) < 1e-5 < relative_error(predictions[-2], np.asarray(flow))


def test_gmflow_predicts_twice_at_each_scale():
    predictions = jax.eval_shape(jaxflow.networks.Network.predictions, load("gmflow_refine"), noise(2, 9, 35))
    assert predictions.shape == (4, 9, 35, 2)


@pytest.mark.parametrize("name", ["flownetc", "pwcnet", "spynet"])
def test_the_default_convention_is_not_the_papers(name):
    frames = noise(2, 9, 35)
    assert relative_error(load(name)(frames), np.asarray(load(name, convention="wacv")(frames))) > 1e-3


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((2, 3, 64, 64), np.float32), r"shape \[2, H, W, 3\]"),
        (np.zeros((1, 2, 64, 64, 3), np.float32), "use jax.vmap"),
        (np.zeros((2, 64, 64, 3), np.uint8), "Divide them by 255"),
    ],
)
def test_frames_in_another_form_are_refused(frames, message):
    with pytest.raises(InputError, match=message):
        load("flownetc_mini")(frames)
