import dataclasses
import functools

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError, Pipeline
from jaxflow.attack import Attack, Setting
from jaxflow.attack.objective import patch_objective
from jaxflow.attack.optimizers import stack_settings
from jaxflow.attack.step import StepCounter, first_state
from jaxflow.data import open_dataset
from jaxflow.defenses import ilp, lgs
from jaxflow.runs import train_patches
from jaxflow.runs.batch import RunBatch
from jaxflow.runs.checkpoints import latest_step
from jaxflow.runs.layout import Layout, prepare_all, update_all
from jaxflow.runs.training import Trainer

ATTACK = Attack(patch_size=16)


@pytest.fixture(scope="module")
def scenes():
    return open_dataset("procedural:0,5", size=(64, 64))


def global_flow(frames):
    """A toy in which every pixel's flow depends on all the others."""
    return frames[1, ..., :2] - frames[0, ..., 1:] + frames[..., :2].mean((0, 1, 2))[None, None] - 0.4


def test_a_run_is_the_same_alone_and_in_a_population(scenes):
    pipeline = Pipeline(jaxflow.load_network("flownetc_mini"), lgs)
    settings = [Setting("ifgsm", 0.1, "clip"), Setting("sgd", 10, "tanh")]
    together = train_patches(pipeline, scenes, ATTACK, settings=settings, seeds=[3, 4], steps=3, population=2)
    [alone] = train_patches(pipeline, scenes, ATTACK, settings=settings[1:], seeds=[4], steps=3)
    assert [(run.seed, run.setting) for run in together] == [(seed, s) for seed in (3, 4) for s in settings]
    np.testing.assert_allclose(together[3].patch, alone.patch, atol=1e-4)
    np.testing.assert_allclose(together[3].losses, alone.losses, atol=1e-5)
    assert np.abs(together[1].patch - alone.patch).max() > 1e-3


def test_the_clean_frames_are_inpainted_once_for_all_settings(scenes, monkeypatch):
    calls, inpaint = [], cv2.inpaint
    monkeypatch.setattr(cv2, "inpaint", lambda *arguments: calls.append(1) or inpaint(*arguments))
    train_patches(Pipeline(global_flow, ilp), scenes, ATTACK, settings=[Setting()] * 3, steps=1)
    assert len(calls) == 2 * (1 + 3)


def test_a_run_that_turns_nan_says_so_and_its_neighbour_goes_on(scenes):
    def fails_on_black(frames):
        return global_flow(frames) * jnp.where((frames.max(-1) == 0).sum() > 100, jnp.nan, 1)

    settings = [Setting(box="clip"), Setting(box="tanh")]
    failed, sound = train_patches(Pipeline(fails_on_black), scenes, ATTACK, settings=settings, steps=4)
    assert "not finite in 4 of 4 steps" in failed.fault
    assert np.isfinite(failed.patch).all()
    assert sound.fault is None and np.isfinite(sound.losses).all()


def test_a_run_without_any_gradient_says_so(scenes):
    [run] = train_patches(Pipeline(lambda frames: 0 * frames[0, ..., :2]), scenes, ATTACK, steps=2)
    assert "never changed" in run.fault
    np.testing.assert_array_equal(run.losses, 0)


def test_wide_and_narrow_steps_give_the_same_runs(scenes):
    settings = [Setting("sgd", rate) for rate in (1, 10, 100)]
    narrow, wide = (
        train_patches(Pipeline(global_flow), scenes, ATTACK, settings=settings, steps=3, population=population)
        for population in (1, 2)
    )
    np.testing.assert_allclose([run.patch for run in narrow], [run.patch for run in wide], atol=1e-6)
    assert len({float(run.patch.sum()) for run in wide}) == 3


def test_a_population_shrinks_to_fit_the_memory(scenes, monkeypatch):
    def trainer(memory):
        monkeypatch.setattr("jaxflow.ops.memory.bytes_to_spare", lambda _: memory)
        return Trainer(patch_objective([Pipeline(global_flow)], ATTACK), scenes, [Setting()] * 8, 1, 1, population=8)

    assert 1 <= trainer(1_000_000).layout.population < trainer(10**9).layout.population == 8
    with pytest.raises(InputError, match=r"needs 0\.0 GB.*\nLower size"):
        trainer(1000)


def test_a_population_halves_while_the_compiler_refuses_it(scenes, monkeypatch):
    compile_step, tried = Trainer._compile, []

    def as_on_a_tpu(trainer, structure, most=2):
        tried.append(trainer.layout.population)
        if trainer.layout.population > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory")
        return compile_step(trainer, structure)

    objective = patch_objective([Pipeline(global_flow)], ATTACK)
    monkeypatch.setattr(Trainer, "_compile", as_on_a_tpu)
    Trainer(objective, scenes, [Setting()] * 8, 1, 1, population=8)
    assert tried == [8, 4, 2]
    monkeypatch.setattr(Trainer, "_compile", functools.partialmethod(as_on_a_tpu, most=0))
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        Trainer(objective, scenes, [Setting()] * 8, 1, 1, population=8)


@pytest.mark.parametrize(("options", "wanted"), [({}, "tensorfloat32"), ({"precision": "float32"}, "float32")])
def test_a_network_trains_in_the_precision_that_was_asked_for(scenes, options, wanted):
    seen = set()

    def network(frames):
        seen.add(jax.config.jax_default_matmul_precision)
        return global_flow(frames)

    jaxflow.train_patch(network, scenes, patch_size=16, steps=1, attack="paper", **options)
    assert seen - {"highest"} == {wanted}  # the comparison with a random patch is scored in the highest


def test_an_accelerator_stacks_seeds_when_the_settings_leave_room(scenes, monkeypatch):
    train = functools.partial(train_patches, Pipeline(global_flow), scenes, ATTACK, settings=[Setting("sgd", 10)])
    apart = train(seeds=[0, 1, 2], steps=2)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert [Layout.plan(4, settings, 16)[1:] for settings in (1, 6, 10, 40)] == [(4, 1), (2, 6), (1, 10), (1, 14)]
    stacked = train(seeds=[0, 1, 2], steps=2, population=2)
    np.testing.assert_allclose([run.patch for run in stacked], [run.patch for run in apart], atol=1e-6)


def test_an_interrupted_training_goes_on_to_the_same_bits(scenes, tmp_path):
    reads = []

    def failing(*arguments):
        reads.append(1)
        if len(reads) == 7:
            raise KeyboardInterrupt
        return scenes.read(*arguments)

    def train(dataset, checkpoints):
        settings = [Setting("sgd", 10, schedule="one_cycle"), Setting("adam", 0.01)]
        objective = patch_objective([Pipeline(global_flow)], Attack(16, updates=2, crop=(40, 40)))
        return next(Trainer(objective, dataset, settings, 9, 1).train([5], checkpoints))

    with pytest.raises(KeyboardInterrupt):
        train(dataclasses.replace(scenes, read=failing), tmp_path)
    assert 0 < latest_step(tmp_path / "5") < 9
    for resumed, whole in zip(train(scenes, tmp_path), train(scenes, None), strict=True):
        np.testing.assert_array_equal(resumed.parameters, whole.parameters)
        np.testing.assert_array_equal(resumed.losses, whole.losses)


@pytest.mark.parametrize("defense", [lgs, functools.partial(ilp, inpainter=lambda image, _: image // 2)])
def test_the_step_lowers_for_accelerators(defense, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    attack, layout = Attack(16, penalty_order=1, crop=(64, 64), augment=True), Layout.plan(2, 2, 4)
    objective = patch_objective([Pipeline(jaxflow.load_network("flownetc_mini"), defense)], attack)
    (leaves, structure), (optimizers, settings) = jax.tree.flatten(objective), stack_settings([Setting()] * 2)
    first = jax.vmap(lambda setting: first_state(objective, optimizers, setting, jnp.int32(0)))(settings)
    [runs] = RunBatch(layout, [0], [first], np.zeros((1, 2, 0))).chunks

    @jax.jit
    def step(leaves, pixels, variables):
        shared = leaves, StepCounter(*jnp.array([0, 1, 0])), jnp.arange(2)
        batch, given = prepare_all(layout.mesh, structure, *shared, pixels), runs._replace(variables=variables)
        return jax.tree.leaves(update_all(layout.mesh, structure, optimizers, *shared, batch, given))

    pixels = jnp.zeros((2, 1, 2, 70, 90, 3), jnp.uint8)
    exported = jax.export.export(step, platforms=["tpu", "cuda"])(leaves, pixels, runs.variables)
    assert exported.out_avals[-1].shape == (2, 2)
