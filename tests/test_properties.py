"""What holds for any input. The examples follow from a fixed seed."""

import contextlib
import io
import pathlib
import re
import subprocess
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from jaxflow import InputError
from jaxflow.attack import Placement, load_patch, save_patch
from jaxflow.cli.main import main
from jaxflow.data import GroundTruth, read_flow, write_flow
from jaxflow.defenses import ilp, lgs
from jaxflow.descriptions import names
from jaxflow.evaluation.metrics import clean_errors, robustness_error
from jaxflow.threats import posed
from jaxflow.threats.placement import draw_pose, render
from jaxflow.weights.checkpoint import read_checkpoint, write_checkpoint

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=60)
COMPILING = settings(QUICK, max_examples=8)  # each example is a program of its own
SIDES = st.integers(1, 12)
FLOWS = arrays(np.float32, (5, 6, 2), elements=st.floats(-500, 500, width=32))
MASKS = arrays(bool, (5, 6))


def read_back(name, write, read, value):
    with tempfile.TemporaryDirectory() as folder:
        write(pathlib.Path(folder, name), value)
        return read(pathlib.Path(folder, name))


def test_damaged_files_get_nothing_but_a_clear_refusal():
    command, root = [sys.executable, "-m", "tests.fuzz", "60"], pathlib.Path(__file__).parents[1]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, errors="replace")
    assert re.match(r"0 faults in \d{4} files", result.stdout), result.stdout + result.stderr[-2000:]


@QUICK
@given(arrays(np.float32, st.tuples(SIDES, SIDES, st.just(2)), elements=st.floats(-512, 511, width=32)))
def test_flow_reads_back(flow):
    for name, step in (("a.flo", 0), ("a.png", 1 / 64)):
        found = read_back(name, write_flow, read_flow, flow)
        assert found.valid.all() and np.abs(found.flow - flow).max() <= step / 2


@QUICK
@given(arrays(np.uint8, st.tuples(st.integers(1, 3), st.integers(1, 3), st.just(4))))
def test_a_patch_reads_back(pixels):
    assume(pixels[..., 3].any())
    np.testing.assert_allclose(read_back("a.png", save_patch, load_patch, pixels / 255), pixels / 255, atol=1e-7)


@QUICK
@given(st.dictionaries(st.text(), arrays(st.sampled_from(["f4", "f2", "i8"]), array_shapes(min_dims=0, min_side=0))))
def test_converted_weights_read_back(tensors):
    np.testing.assert_equal(read_back("a.safetensors", write_checkpoint, read_checkpoint, tensors), tensors)


@COMPILING
@given(st.tuples(SIDES, SIDES), st.tuples(SIDES, SIDES), st.floats(0, 180), st.floats(0, 0.5), st.integers(0, 999))
@pytest.mark.parametrize("coarse", [False, True])
def test_a_patch_lies_inside_the_frame_in_every_pose(coarse, shape, room, max_angle, max_zoom, seed):
    placement, patch = Placement(max_angle=max_angle, max_zoom=max_zoom, coarse=coarse), jnp.ones((*shape, 4))
    size = max(shape) + 2 * room[0], max(shape) + 2 * room[1]
    try:
        posed(patch, placement).threat.check(size)
    except InputError:
        assume(False)

    def on_a_wider_sheet(key):
        pose = draw_pose(placement, key, patch, size)
        return render(placement, patch, pose._replace(corner=pose.corner + 20), (size[0] + 40, size[1] + 40))[..., 3]

    alpha = np.array(jax.jit(jax.vmap(on_a_wider_sheet))(jax.random.split(jax.random.key(seed), 200)))
    assert alpha.max((1, 2)).min() > 0
    alpha[:, 20:-20, 20:-20] = 0
    assert alpha.max() < 1e-4


@COMPILING
@given(st.data(), st.integers(1, 40), st.floats(0, 1))
@pytest.mark.parametrize("defense", [lgs, ilp])
def test_a_defense_keeps_the_range_with_any_blocks(defense, data, block_size, threshold):
    overlap = data.draw(st.integers(0, block_size - 1))
    shape = data.draw(st.tuples(st.integers(1, 30), st.integers(1, 30), st.just(3)))
    image = jnp.asarray(data.draw(arrays(np.float32, shape, elements=st.floats(0, 1, width=32))))

    @jax.jit
    def there_and_back(image):
        result, pull = jax.vjp(lambda x: defense(x, block_size=block_size, overlap=overlap, threshold=threshold), image)
        return result, pull(result)[0]

    result, gradient = map(np.asarray, there_and_back(image))
    assert result.shape == shape and 0 <= result.min() <= result.max() <= 1 and np.isfinite(gradient).all()


@QUICK
@given(FLOWS, FLOWS, FLOWS, MASKS)
def test_robustness_is_a_distance_that_ignores_the_patch(a, b, c, covered):
    def distance(first, second):
        return float(robustness_error(first, second, ~covered))

    assert distance(a, np.where(covered[..., None], b, a)) == 0
    assert 0 <= distance(a, b) == distance(b, a) <= distance(a, c) + distance(c, b) + 1e-3


@QUICK
@given(FLOWS, FLOWS, MASKS)
def test_the_clean_epe_is_the_mean_over_valid_pixels(flow, truth, valid):
    assume(valid.any())
    epe, outliers = clean_errors(np.where(valid[..., None], flow, np.nan), GroundTruth(truth, valid))
    assert epe == pytest.approx(np.linalg.norm(flow - truth, axis=-1)[valid].mean(), rel=1e-4, abs=1e-6)
    assert 0 <= outliers <= 100


VALUES = st.text(st.characters(codec="utf-8"), max_size=6) | st.text('01-,+x."()e/: \n', max_size=8)
OPTIONS = st.builds(
    "--{}.{}={}".format, st.sampled_from(["config", "grid", "eval_grid"]), st.sampled_from([*names.OPTIONS]), VALUES
)


@settings(QUICK, max_examples=300)
@given(st.lists(OPTIONS, min_size=1, max_size=2))
def test_any_options_give_a_plan_or_a_message(options):
    with contextlib.redirect_stdout(io.StringIO()) as plan, contextlib.redirect_stderr(io.StringIO()) as message:
        status = main(["sweep", "--dry_run", *options])
    assert message.getvalue().startswith("jaxflow: ") if status else "runs to train" in plan.getvalue()
