import itertools
import pathlib

import cv2
import numpy as np
import pytest

from jaxflow import InputError
from jaxflow.data import open_dataset, write_flow
from jaxflow.data.loader import prefetch, training_index
from tests.data.videos import encode


def write_frame(path, level, size=(8, 12)):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.full((*size, 3), level, np.uint8))


def levels(dataset):
    """The grey level of every frame of every example."""
    return [example.frames[:, 0, 0, 0].tolist() for example in dataset]


def write_video(path, count):
    frames = [np.full((48, 64, 3), number % 256, np.uint8) for number in range(count)]
    encode(path, frames, "mpeg4") if path.suffix == ".mp4" else encode(path, frames, "ffv1", pixels="bgr0")


@pytest.fixture
def kitti(tmp_path):
    for scene, frame in itertools.product(range(3), (9, 10, 11)):
        write_frame(tmp_path / f"training/image_2/{scene:06}_{frame:02}.png", 20 * scene + frame)
        write_flow(tmp_path / f"training/flow_occ/{scene:06}_10.png", np.full((8, 12, 2), float(scene)))
    return tmp_path


def test_a_gap_is_reported_and_shifts_nothing(kitti, caplog):
    (kitti / "training/image_2/000000_10.png").unlink()
    (kitti / "training/flow_occ/000001_10.png").unlink()
    dataset = open_dataset(f"kitti2015:{kitti}")
    assert (dataset.names, levels(dataset)) == (["000001", "000002"], [[30, 31], [50, 51]])
    assert dataset[0].truth is None and dataset[1].truth.flow.max() == 2
    assert "000000_10.png" in caplog.text and "000001_10.png" in caplog.text


def test_three_frames_begin_with_the_past(kitti):
    assert levels(open_dataset(f"kitti2015:{kitti}", frame_count=3))[0] == [9, 10, 11]


def test_resizing_leaves_the_ground_truth_at_its_own_size(kitti):
    example = open_dataset(f"kitti2015:{kitti}", size=(16, 20))[0]
    assert (example.frames.shape, example.truth.flow.shape) == ((2, 16, 20, 3), (8, 12, 2))


@pytest.mark.parametrize("level", ["training", "..", "nowhere"])
def test_a_root_at_the_wrong_level_shows_the_layout(kitti, level):
    with pytest.raises(InputError, match=r"DIR/training/image_2/NNNNNN_10\.png"):
        open_dataset(f"kitti2015:{kitti / level}")


def test_frames_of_different_sizes_are_refused(kitti):
    write_frame(kitti / "training/image_2/000000_11.png", 0, (9, 12))
    with pytest.raises(InputError, match=r"000000_11\.png is 9×12, but .*000000_10\.png is 8×12"):
        open_dataset(f"kitti2015:{kitti}")[0]


def test_kitti_raw_as_downloaded_drops_standstill_and_does_not_step_over_a_gap(tmp_path, caplog):
    drive = tmp_path / "2011_09_26/2011_09_26_drive_0001_sync"
    (drive / "oxts/data").mkdir(parents=True)
    for number, speed in enumerate([3, 0, 1.5, 1.5, 3, 3, 3]):
        (drive / f"oxts/data/{number:010}.txt").write_text(" ".join(["0"] * 8 + [str(speed)] + ["0"] * 21))
        write_frame(drive / f"image_02/data/{number:010}.png", number)
        if number != 4:
            write_frame(drive / f"image_03/data/{number:010}.png", 100 + number)
    dataset = open_dataset(f"kitti_raw:{tmp_path}")
    assert levels(dataset) == [[0, 3], [3, 4], [4, 5], [5, 6], [100, 103], [105, 106]]
    assert dataset[0].frames.shape == (2, 384, 1280, 3)
    assert "image_03/data/0000000004.png" in caplog.text


def test_kitti_raw_as_prepared_pairs_neighbours_within_a_folder(tmp_path):
    for camera, number in itertools.product((2, 3), (0, 5, 6)):
        write_frame(tmp_path / f"2011_09_26_drive_0001_sync_0{camera}/{number:010}.jpg", 50 * camera + number)
    assert levels(open_dataset(f"kitti_raw:{tmp_path}")) == [[100, 105], [105, 106], [150, 155], [155, 156]]


def test_a_folder_is_read_in_natural_order_without_hidden_files(tmp_path):
    for number in (10, 2, 1):
        write_frame(tmp_path / f"frame{number}.png", number)
    (tmp_path / "._frame1.png").write_text("")
    (tmp_path / ".DS_Store").write_text("")
    assert levels(open_dataset(f"frames:{tmp_path}")) == [[1, 2], [2, 10]]


def test_a_video_reads_the_same_in_any_order(tmp_path):
    write_video(tmp_path / "clip.avi", 60)
    dataset = open_dataset(f"video:{tmp_path / 'clip.avi'}")
    for order in (range(59), np.random.default_rng(0).permutation(59).tolist()):
        assert levels(prefetch(dataset.__getitem__, order)) == [[index, index + 1] for index in order]


def test_a_video_whose_frame_rate_varies_reads_the_same_in_any_order():
    # H.264, 90 flat frames that grow brighter, at 30, then 10, then 60 frames a second.
    dataset = open_dataset(f"video:{pathlib.Path(__file__).with_name('varying_rate.mp4')}")
    in_order, order = levels(dataset), np.random.default_rng(0).permutation(89).tolist()
    assert all(first < second for first, second in in_order)
    assert levels(map(dataset.__getitem__, order)) == [in_order[index] for index in order]


@pytest.mark.parametrize(
    ("name", "shown"), [("trimmed.mp4", range(50, 60)), ("skipping.webm", [0, 1, 2, 10, 20, 30, 40, 50])]
)
def test_a_video_that_shows_fewer_frames_than_its_header_counts_is_not_taken_for_cut(name, shown):
    # From 60 flat frames of 4 times their number: the last 10 by an edit list, and some at their own times.
    dataset = open_dataset(f"video:{pathlib.Path(__file__).with_name(name)}")
    found = [dataset.frames(index)[0].mean() for index in reversed(range(len(dataset)))]
    np.testing.assert_allclose(found[::-1], 4 * np.array(shown[:-1]), atol=3)


def test_a_cut_video_is_refused_at_once(tmp_path):
    write_video(tmp_path / "clip.avi", 200)
    content = (tmp_path / "clip.avi").read_bytes()
    (tmp_path / "clip.avi").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="cut short"):
        open_dataset(f"video:{tmp_path / 'clip.avi'}")


def test_each_pass_over_the_data_has_its_own_order():
    first, second, other = ([training_index(9, s, k + i) for i in range(9)] for s, k in ((0, 0), (0, 9), (1, 0)))
    assert sorted(first) == sorted(second) == list(range(9))
    assert other != first != second


def test_prefetch_stays_a_bounded_way_ahead():
    keys = itertools.count()
    assert list(itertools.islice(prefetch(str, keys), 3)) == ["0", "1", "2"]
    assert next(keys) < 20


@pytest.mark.parametrize(
    ("kind", "folder", "count", "labelled"),
    [
        ("kitti2015", "kitti2015", 7, 7),
        ("kitti2015_test", "kitti2015", 1, 0),
        ("kitti2012", "kitti2012", 5, 4),
        ("kitti_raw", "kitti_raw", 71, 0),
        ("sintel_final", "sintel", 2, 2),
        ("middlebury", "middlebury", 2, 2),
        ("chairs", "formats/flyingchairs", 1, 1),
        ("hd1k", "formats/hd1k", 1, 0),
        ("video", "video/sintel_cave.mp4", 49, 0),
    ],
)
def test_real_samples(kind, folder, count, labelled, samples):
    dataset = open_dataset(f"{kind}:{samples / 'data' / folder}")
    examples = prefetch(dataset.__getitem__, range(len(dataset)))
    assert (len(dataset), sum(example.truth is not None for example in examples)) == (count, labelled)
