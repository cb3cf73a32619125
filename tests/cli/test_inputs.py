"""What users bring, through the command line. Mistyped options are in test_commands.py."""

import csv
import os
import pickle
import struct
import subprocess
import sys
import zlib

import cv2
import jax
import numpy as np
import PIL.Image
import pytest

from jaxflow.attack import random_patch, save_patch
from jaxflow.cli.main import main
from jaxflow.data import read_flow, write_flow
from jaxflow.runs.store import read_losses
from jaxflow.runs.work_folder import claim
from jaxflow.weights.checkpoint import read_checkpoint, write_checkpoint
from tests.cli.test_commands import jaxflow, results
from tests.data.test_benchmarks import write_flo5
from tests.data.test_datasets import write_frame, write_video
from tests.reference import synthetic_checkpoint
from tests.weights.test_checkpoint import CONTAINERS, zipped

# Networks whose answer can be worked out by hand.
OWN = """
import jax, jax.numpy as jnp

def levels(frames): return 255 * jnp.stack([frames[0, ..., 0], frames[1, ..., 2]], -1)
def weighted(): return jax.tree_util.Partial(lambda weight, frames: weight * levels(frames), jnp.ones(()))
def still(frames): return 0 * frames[0, ..., :2]
def fast(frames): return still(frames) - 600
def spreading(frames): return still(frames) + 9 * frames.mean()
def shy(frames): return spreading(frames) * jnp.where((frames.max(-1) == 0).sum() > 100, jnp.nan, 1)
"""
GREY = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "networks.py"
    path.write_text(OWN)
    path.with_name("preset.py").write_text("def get_config(): return {'size': None, 'patch_size': 4}")
    return lambda name: {"network": f"{path}:{name}", "preset": path.with_name("preset.py")}


@pytest.fixture
def refused(tmp_path, capfd):
    """Runs a command that must end in a short message, with nothing written."""

    def refused(command, *operands, **fields):
        capfd.readouterr()
        assert jaxflow(command, tmp_path / "refused", *operands, **fields) == 1
        error = capfd.readouterr().err
        assert error.startswith("jaxflow: ") and len(error.splitlines()) <= 2, error
        assert not (tmp_path / "refused").exists()
        return error

    return refused


def write_kitti(root, sizes=((8, 12),) * 4):
    for scene, size in enumerate(sizes):
        for frame in (10, 11):
            write_frame(root / f"training/image_2/{scene:06}_{frame}.png", 20 * scene + frame, size)
        write_flow(root / f"training/flow_occ/{scene:06}_10.png", np.full((*size, 2), [20.0 * scene + 10, 0]))
    return f"kitti2015:{root}"


def cut(path):
    path.write_bytes(path.read_bytes()[: -path.stat().st_size // 3])


def column(workdir, name):
    return [row[name] and float(row[name]) for row in results(workdir)]


@pytest.mark.parametrize("size", [(65, 97), (120, 120), (480, 854), (720, 1280)])
def test_flat_identical_frames_of_any_size_give_finite_flow_of_that_size(size, tmp_path):
    write_frame(tmp_path / "a.png", 128, size)
    assert jaxflow("flow", tmp_path, tmp_path / "a.png", tmp_path / "a.png", size="none") == 0
    assert read_flow(tmp_path / "flow/a.flo").valid.sum() == size[0] * size[1]


def test_flat_frames_train_with_a_finite_loss_and_zero_flow_is_drawn_white(own, tmp_path):
    for name in "ab":
        write_frame(tmp_path / f"flat/{name}.png", 128)
    assert jaxflow("attack", tmp_path, train_data=f"frames:{tmp_path}/flat", defense="lgs") == 0
    assert np.isfinite(read_losses(tmp_path)).all()
    assert jaxflow("flow", tmp_path, tmp_path / "flat", **own("still")) == 0
    assert cv2.imread(str(tmp_path / "colour/a.png")).min() > 250


def test_every_form_of_an_image_gives_the_flow_of_its_8_bit_rgb(own, tmp_path):
    picture, frames = PIL.Image.fromarray(GREY), tmp_path / "frames"
    frames.mkdir()
    for name, mode in {
        "grey.png": "L",
        "rgba.png": "RGBA",
        "palette.png": "P",
        "UP.PNG": "RGB",
        "p.ppm": "RGB",
    }.items():
        picture.convert(mode).save(frames / name)
    picture.save(frames / "photo.jpg", quality=100)
    cv2.imwrite(str(frames / "deep.png"), np.dstack([GREY.astype(np.uint16) * 257] * 3))
    assert jaxflow("flow", tmp_path, frames, **own("levels")) == 0
    flows = {path.stem: read_flow(path).flow for path in tmp_path.glob("flow/*")}
    assert len(flows) == 6
    for name, flow in flows.items():
        np.testing.assert_allclose(flow, np.dstack([GREY] * 2), atol=2 if name in ("palette", "photo") else 1e-4)


def test_frames_come_in_natural_order_without_hidden_files(own, tmp_path):
    for number in (10, 2, 1):
        write_frame(tmp_path / f"frames/frame{number}.png", number)
    for name in ("._frame1.png", ".DS_Store"):
        (tmp_path / "frames" / name).write_text("")
    assert jaxflow("flow", tmp_path, tmp_path / "frames", **own("levels")) == 0
    pairs = {path.stem: read_flow(path).flow[0, 0].round().tolist() for path in tmp_path.glob("flow/*")}
    assert pairs == {"frame1": [1, 2], "frame2": [2, 10]}


@pytest.mark.parametrize("suffix", ["png", "jpg", "ppm"])
def test_a_late_frame_of_another_size_or_cut_short_is_refused_at_once(suffix, own, refused, tmp_path):
    frames = tmp_path / "frames"
    for number in range(9):
        write_frame(frames / f"{number}.{suffix}", number, (64 + (number == 7), 64))
    assert f"7.{suffix} is 65×64, but" in refused("flow", frames, **own("levels"))
    cv2.imwrite(str(frames / f"7.{suffix}"), cv2.resize(np.dstack([GREY] * 3), (64, 64)))
    cut(frames / f"7.{suffix}")
    for field in ("train_data", "eval_data"):
        assert f"7.{suffix} is damaged" in refused("sweep", **own("levels"), **{field: f"frames:{frames}"})


def test_frames_of_one_name_are_refused(own, refused, tmp_path):
    for folder in "abc":
        write_frame(tmp_path / folder / "frame.png", 0)
    assert "called frame" in refused("flow", *tmp_path.glob("*/frame.png"), **own("levels"))


def test_each_size_is_scored_as_it_is_and_compiled_once(own, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxflow.study.experiment._LARGE_FRAME", 0)  # so that their memory is checked beforehand too
    compiled = []

    def listen(event, _, fun_name="", **__):
        if "backend_compile" in event and "_estimate" in fun_name:
            compiled.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    data = write_kitti(tmp_path, [(9, 12), (10, 14), (9, 12), (10, 14), (9, 12)])
    assert jaxflow("evaluate", tmp_path, eval_data=data, defense="none,lgs", **own("weighted")) == 0
    jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) == 2
    assert column(tmp_path, "quality_epe") == pytest.approx([11, 31, 51, 71, 91] * 2)


def test_a_gap_is_reported_and_missing_truth_leaves_the_quality_empty(own, tmp_path, caplog):
    data = write_kitti(tmp_path)
    (tmp_path / "training/image_2/000000_11.png").unlink()
    (tmp_path / "training/flow_occ/000002_10.png").unlink()
    assert jaxflow("evaluate", tmp_path, eval_data=data, **own("levels")) == 0
    assert column(tmp_path, "quality_epe") == [pytest.approx(31), "", pytest.approx(71)]
    assert column(tmp_path, "robustness_epe") == [0, 0, 0]
    assert "000000_11.png" in caplog.text and "000002_10.png" in caplog.text


@pytest.mark.parametrize("level", ["training", ".."])
def test_a_root_at_the_wrong_level_shows_the_layout(level, refused, tmp_path):
    assert "DIR/training/image_2/" in refused("evaluate", eval_data=f"{write_kitti(tmp_path / 'kitti')}/{level}")


@pytest.mark.parametrize("kind", ["kitti2015", "middlebury", "spring"])
def test_unknown_flow_counts_nowhere_and_a_cut_flow_file_is_refused(kind, own, refused, tmp_path):
    frames, truth = {
        "kitti2015": ("training/image_2/000000_1{}.png", "training/flow_occ/000000_10.png"),
        "middlebury": ("other-data/a/frame1{}.png", "other-gt-flow/a/flow10.flo"),
        "spring": ("train/0001/frame_left/frame_left_000{}.png", "train/0001/flow_FW_left/flow_FW_left_0000.flo5"),
    }[kind]
    for number in (0, 1):
        write_frame(tmp_path / frames.format(number), 0)
    truth, flow = tmp_path / truth, np.full((8, 12, 2), [1.5, 0], np.float32)
    truth.parent.mkdir(parents=True)
    flow[0, 0] = 1.6666668e9 if kind == "middlebury" else np.nan
    if kind == "kitti2015":
        pixels = np.full((8, 12, 3), [1, 32768, 32768 + 96], np.uint16)
        pixels[0, 0] = 0
        cv2.imwrite(str(truth), pixels)
    elif kind == "middlebury":
        cv2.writeOpticalFlow(str(truth), flow)
    else:
        write_flo5(truth, flow.repeat(2, 0).repeat(2, 1))
    fields = own("still") | {"eval_data": f"{kind}:{tmp_path}"}
    assert jaxflow("evaluate", tmp_path, **fields) == 0
    assert column(tmp_path, "quality_epe")[0] == 1.5
    if kind != "kitti2015":
        assert jaxflow("attack", tmp_path, target=truth, distance="epe", **own("spreading")) == 0
        assert np.abs(read_losses(tmp_path)).max() < 100
    cut(truth)
    assert truth.name in refused("evaluate", **fields)


@pytest.mark.parametrize("name", ["clip.avi", "clip.mp4"])
def test_a_cut_video_is_refused(name, tmp_path):
    write_video(tmp_path / name, 250)
    cut(tmp_path / name)
    # In a process of its own, since FFmpeg takes its log level once.
    command = ["-c", "from jaxflow.cli.main import run; run()", "flow", f"--workdir={tmp_path}", tmp_path / name]
    result = subprocess.run(
        [sys.executable, *command, "--config.network=flownetc_mini"], capture_output=True, text=True
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1) and "cut short" in result.stderr


def test_a_header_that_claims_a_huge_image_is_refused(refused, tmp_path):
    content = bytearray(cv2.imencode(".png", GREY)[1])
    content[16:24] = struct.pack(">II", 10_000, 10_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    assert "huge.png is 10000×10000" in refused("flow", tmp_path / "huge.png", tmp_path / "huge.png")


def test_flow_that_kittis_format_cannot_hold_is_not_wrapped_round(own, tmp_path, capsys):
    assert jaxflow("flow", tmp_path, eval_data=write_kitti(tmp_path), flow_format="png", **own("fast")) == 1
    assert "cannot hold 600 px" in capsys.readouterr().err and not list(tmp_path.glob("flow/*"))


@pytest.mark.parametrize("name", ["parallel-cuda-legacy.pth", "training-zip.pth.tar", "bfloat16-zip.pth"])
def test_a_checkpoint_converts_from_any_container_and_from_safetensors_again(name, tmp_path):
    assert main(["weights", "convert", str(CONTAINERS / name), str(tmp_path / "a.safetensors")]) == 0
    assert main(["weights", "convert", str(tmp_path / "a.safetensors"), str(tmp_path / "b.safetensors")]) == 0
    assert read_checkpoint(tmp_path / "b.safetensors")["0.bias"].astype(float).tolist() == [4, 6, 8]


def test_a_cut_huge_or_hostile_checkpoint_is_refused(refused, tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for cause, content in {
        "cut short": (CONTAINERS / "bare-legacy.pth").read_bytes()[:-9],
        "claims a tensor": zipped(lambda inner: inner.replace(b"K\x03K\x02K\x02", b"J\xff\xff\xff\x7fK\x02K\x02")),
        "neither a tensor nor plain data": zipped(lambda _: pickle.dumps(Intruder(), 2)),
    }.items():
        (tmp_path / "bad.pth").write_bytes(content)
        assert cause in refused("evaluate", weights=tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


def test_patches_without_alpha_score_as_the_disc_and_names_stay_text(own, tmp_path):
    patch = np.asarray(random_patch(9))
    save_patch(tmp_path / "<b>x.png", patch)
    save_patch(tmp_path / "=1+1.png", patch[..., :3])
    np.save(tmp_path / "a_b%.npy", np.round(255 * patch[..., :3]) / 255)
    patches = ",".join(str(tmp_path / name) for name in ("<b>x.png", "=1+1.png", "a_b%.npy"))
    assert jaxflow("evaluate", tmp_path, patch=patches, eval_data="procedural:0,1", **own("spreading")) == 0
    [moved] = set(column(tmp_path, "robustness_epe"))
    assert moved > 0 and [row["patch"] for row in results(tmp_path)] == ["<b>x", "'=1+1", "a_b%"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;x" in page and "<b>" not in page
    assert r"a\_b\%" in (tmp_path / "tables/wacv_robustness_epe.tex").read_text("utf-8")


def test_a_run_that_turns_nan_or_never_moves_says_so_and_the_others_go_on(own, tmp_path, capsys):
    grid = [f"--grid.network={own('shy')['network']},{own('still')['network']}", "--grid.box=clip,tanh"]
    assert jaxflow("sweep", tmp_path, *grid, "--eval_grid.defense=none", distance="epe") == 0
    with (tmp_path / "tables/runs.csv").open() as file:
        faults = [row["fault"] for row in csv.DictReader(file)]
    assert "not finite" in faults[0] and not faults[1] and "never changed" in faults[3]
    assert "not finite in 3 of 3 steps" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["flow", "evaluate"])
def test_frames_too_large_for_an_all_pairs_network_are_refused_with_their_need(command, refused, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxflow.ops.memory.bytes_to_spare", lambda _: 8 * 10**9)
    write_checkpoint(tmp_path / "raft.safetensors", synthetic_checkpoint("raft_small"))
    fields = {"network": "raft_small", "weights": tmp_path / "raft.safetensors", "iterations": 1, "size": "1440x2560"}
    error = refused(command, **fields, eval_data=write_kitti(tmp_path))
    assert 13 < float(error.split("needs ")[1].split(" GB")[0]) < 30 and "Lower size" in error


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_video_of_3000_frames_takes_the_memory_of_300(own, tmp_path):
    script = """if True:
        import pathlib, sys
        from jaxflow.cli.main import main
        for count in (300, 3000):
            assert main(["flow", f"--workdir={count}", f"{count}.avi", sys.argv[1]]) == 0
            print("peak", pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    """
    for count in (300, 3000):
        write_video(tmp_path / f"{count}.avi", count)
    command = [sys.executable, "-c", script, f"--config.network={own('levels')['network']}"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    short, long = (1024 * int(line.split()[1]) for line in lines if line.startswith("peak"))
    assert long - short < 2700 * 48 * 64 * 3 / 2  # half of what the further frames hold, at 8 bits


def test_a_folder_in_use_or_with_other_results_is_left_alone(own, tmp_path, capsys):
    with claim(tmp_path, "evaluate", {}, {}):
        assert jaxflow("evaluate", tmp_path, **own("spreading")) == 1
    assert "in use" in capsys.readouterr().err
    assert jaxflow("evaluate", tmp_path, **own("spreading")) == 0
    before = (tmp_path / "results.csv").read_bytes()
    assert jaxflow("evaluate", tmp_path, **own("spreading"), seed=1) == 1
    assert "seed was 0, not 1" in capsys.readouterr().err and (tmp_path / "results.csv").read_bytes() == before
