import jax
import numpy as np
import pytest

from jaxflow.data import open_dataset, unit_range
from jaxflow.defenses import ilp_mask, lgs
from jaxflow.ops.sampling import warp


@pytest.fixture(scope="module")
def scenes():
    return list(open_dataset("procedural:7,24"))


def test_the_ground_truth_carries_the_second_frame_onto_the_first(scenes):
    def residual(scale):
        errors = []
        for example in scenes:
            first, second = unit_range(example.frames)
            errors.append(np.median(np.abs(jax.jit(warp)(second, scale * example.truth.flow) - first)))
        return np.mean(errors)

    assert residual(1.0) < 0.25 * residual(0.0)
    assert residual(1.0) < min(residual(0.95), residual(1.05))


def test_motion_ranges_from_under_a_pixel_to_tens(scenes):
    lengths = [np.linalg.norm(example.truth.flow, axis=-1) for example in scenes]
    assert min(map(np.mean, lengths)) < 1 and max(map(np.max, lengths)) > 20


def test_the_defenses_flag_a_part_of_a_frame_as_in_photographs(scenes):
    frames = [unit_range(example.frames)[0] for example in scenes]
    assert 0.15 < np.mean([(lgs(frame) != frame).any(-1) for frame in frames]) < 0.45
    assert 0.15 < np.mean([jax.jit(ilp_mask)(frame) for frame in frames]) < 0.45


def test_a_scene_follows_from_its_seed_at_any_size_and_frame_count():
    two, again, other = (open_dataset(f"procedural:{seed}", size=(33, 47))[5] for seed in (1, 1, 2))
    three = open_dataset("procedural:1", size=(33, 47), frame_count=3)[5]
    np.testing.assert_array_equal(two.frames, again.frames)
    assert two.frames.shape == (2, 33, 47, 3) and (two.frames != other.frames).mean() > 0.9
    np.testing.assert_allclose(three.truth.flow, two.truth.flow, atol=1e-5)
    np.testing.assert_allclose(np.asarray(three.frames[1:], int), np.asarray(two.frames, int), atol=4)  # sensor noise
