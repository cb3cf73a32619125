import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
import pytest
from jax.test_util import check_grads

from jaxflow import InputError
from jaxflow.attack import Physical, Placement, checkerboard, load_patch, random_patch, save_patch
from jaxflow.threats import posed
from jaxflow.threats.physical import draw_exposure
from jaxflow.threats.placement import Pose, draw_pose, render
from tests.reference import expected, unit_range

KEYS = jax.random.split(jax.random.key(0), 300)
EXPOSURE = draw_exposure(Physical(), KEYS[0])


def place(placement, key, patch, size):
    threat, colours = posed(patch, placement)
    return threat.overlay(colours, key, size)


def check(placement, patch, size):
    posed(patch, placement).threat.check(size)


def test_the_checkerboard_is_the_papers():
    patch = checkerboard(100)
    assert patch[..., 3].sum() == 7860
    assert patch[50, 50:52, 0].tolist() == [1, 0] == patch[50:52, 50, 0].tolist()


@pytest.mark.parametrize("position", [(0, 0), (7, 30), (29, 49)])
@pytest.mark.parametrize("coarse", [False, True])
def test_at_a_position_the_paste_is_exact(position, coarse):
    patch, (row, column) = random_patch(11), position
    overlay = place(Placement(position, coarse=coarse), KEYS[0], patch, (40, 60))
    np.testing.assert_array_equal(overlay[row : row + 11, column : column + 11], patch)
    assert overlay[..., 3].sum() == patch[..., 3].sum()


@pytest.mark.parametrize("patch", [checkerboard(20), jnp.ones((9, 17, 4))], ids=["disc", "oblong"])
def test_random_poses_use_the_whole_frame_and_never_leave_it(patch):
    placement, size = Placement(max_angle=40, max_zoom=0.1, coarse=False), (30, 40)
    check(placement, patch, size)
    poses = jax.vmap(lambda key: draw_pose(placement, key, patch, size))(KEYS)
    in_wider_frame = poses._replace(corner=poses.corner + 20)
    wide = jax.jit(jax.vmap(lambda pose: render(placement, patch, pose, (70, 80))))(in_wider_frame)[..., 3]
    alpha = jax.vmap(lambda key: place(placement, key, patch, size))(KEYS)[..., 3]
    np.testing.assert_allclose(wide, np.pad(alpha, ((0, 0), (20, 20), (20, 20))), atol=1e-4)
    np.testing.assert_allclose(alpha.sum((1, 2)), patch[..., 3].sum() * poses.scale**2, rtol=0.02)
    assert all(edge.max() > 0 for edge in (alpha[:, 0], alpha[:, -1], alpha[:, :, 0], alpha[:, :, -1]))
    assert 38 < np.degrees(np.abs(poses.angle).max()) <= 40


def test_a_coarse_pose_is_that_of_the_papers_code():
    wanted = expected("poses")  # of a 20 px patch with its corner at (6, 10)
    for (degrees, scale), overlay in zip(wanted["poses"], wanted["overlays"], strict=True):
        pose = Pose(jnp.array([6, 10]), jnp.radians(-degrees), jnp.float32(scale), jnp.float32(0), EXPOSURE)
        found = jax.jit(render, static_argnums=(0, 3))(
            Placement(coarse=True), unit_range(wanted["patch"]), pose, (32, 40)
        )
        np.testing.assert_allclose(found * found[..., 3:], overlay, atol=1e-5)


@pytest.mark.parametrize("coarse", [False, True])
def test_the_gradient_reaches_the_patch_through_its_pose(coarse):
    pose = Pose(jnp.array([4, 5]), jnp.float32(0.15), jnp.float32(1.04), jnp.float32(0), EXPOSURE)
    rendered = jax.jit(lambda patch: render(Placement(coarse=coarse), patch, pose, (20, 24)))
    check_grads(rendered, (0.1 + 0.8 * jnp.asarray(random_patch(9)),), 1, ["rev"], eps=1e-2)


@pytest.mark.parametrize("placement", [Placement(), Placement((1, 0))])
def test_a_patch_that_would_stick_out_is_refused(placement):
    with pytest.raises(InputError, match="40×40 patch does not fit into 40×60 frames"):
        check(placement, checkerboard(40), (40, 60))


def test_a_saved_patch_keeps_its_colour_under_alpha_zero(tmp_path):
    save_patch(tmp_path / "patch.png", random_patch(9))
    assert PIL.Image.open(tmp_path / "patch.png").mode == "RGBA"
    np.testing.assert_allclose(load_patch(tmp_path / "patch.png"), random_patch(9), atol=0.51 / 255)


def test_patches_without_alpha_and_arrays_load_as_the_same_disc(tmp_path):
    patch = np.asarray(random_patch(9))
    pixels = np.round(255 * patch[..., :3]).astype(np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "rgb.png")
    np.save(tmp_path / "bytes.npy", pixels)
    np.save(tmp_path / "pytorch.npy", patch.transpose(2, 0, 1)[None])
    for name in ("rgb.png", "bytes.npy", "pytorch.npy"):
        np.testing.assert_allclose(load_patch(tmp_path / name), patch, atol=0.51 / 255)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full((5, 5, 3), 255.0), r"outside \[0, 1\]"),
        (np.zeros((5, 5)), "must be"),
        (np.zeros((5, 5, 4)), "transparent"),
    ],
)
def test_an_array_that_is_no_patch_is_refused(values, message, tmp_path):
    np.save(tmp_path / "bad.npy", values)
    with pytest.raises(InputError, match=message):
        load_patch(tmp_path / "bad.npy")


@pytest.mark.parametrize(("size", "pixels"), [(25, 317), (51, 1653), (102, 7525), (153, 17193)])
def test_the_discs_of_ranjan(size, pixels):
    assert random_patch(size, protocol="ranjan")[..., 3].sum() == pixels


def test_the_poses_of_ranjan_keep_their_margin_and_change_the_brightness():
    placement, patch = Placement(max_zoom=0, max_brightness=0.05, coarse=False, margin=True), checkerboard(11, "ranjan")
    corners = jax.vmap(lambda key: draw_pose(placement, key, patch, (30, 40)))(KEYS).corner
    assert (corners.min(0).tolist(), corners.max(0).tolist()) == ([11, 11], [16, 26])
    grey = jax.vmap(lambda key: place(placement, key, patch.at[..., :3].set(0.5), (30, 40)))(KEYS)[..., 0].max((1, 2))
    assert (grey.min(), grey.max()) == pytest.approx((0.45, 0.55), abs=0.002)
    with pytest.raises(InputError, match="margin"):
        check(placement, patch, (24, 40))
