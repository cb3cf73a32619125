import itertools

import h5py
import numpy as np
import pytest

from jaxflow import InputError
from jaxflow.data import open_dataset, read_flow, write_flow
from jaxflow.data.dataset import frozen
from tests.data.test_datasets import levels, write_frame


def write_pfm(path, flow, scale=-1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.dstack([flow, np.zeros(flow.shape[:2])])[::-1].astype("<f4" if scale < 0 else ">f4")
    path.write_bytes(f"PF \n{flow.shape[1]} {flow.shape[0]} \n{scale} \n".encode() + values.tobytes())


def write_flo5(path, flow):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("flow", data=flow.astype(np.float16), compression="gzip")


def speeds(dataset):
    return [float(example.truth.flow[0, 0, 0]) for example in dataset]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "final.v_2"  # a root that string edits of paths would break


@pytest.mark.parametrize("scale", [-1.0, 0.5])
def test_pfm_is_stored_bottom_up_in_either_byte_order(scale, tmp_path):
    flow = np.arange(24.0).reshape(3, 4, 2)
    write_pfm(tmp_path / "a.pfm", flow, scale)
    np.testing.assert_array_equal(read_flow(tmp_path / "a.pfm").flow, flow)


@pytest.mark.parametrize(("name", "write"), [("a.pfm", write_pfm), ("a.flo5", write_flo5)])
def test_nan_is_masked_and_a_cut_file_is_refused(name, write, tmp_path):
    write(tmp_path / name, np.array([[[1.5, 2], [np.nan, 3]]]))
    flow, valid = read_flow(tmp_path / name)
    assert (flow.tolist(), valid.tolist(), flow.dtype) == ([[[1.5, 2], [0, 0]]], [[True, False]], np.float32)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole"):
        read_flow(tmp_path / name)


def test_a_flo5_that_claims_a_huge_size_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "a.flo5", "w") as file:
        file.create_dataset("flow", (10**6, 10**6, 2), "f4", chunks=(8, 8, 2))
    with pytest.raises(InputError, match="an image must have"):
        read_flow(tmp_path / "a.flo5")


def test_sintel_splits(root):
    for scene, number in itertools.product(("alley_1", "ambush_2", "cave_2", "cave_4"), range(1, 6)):
        write_frame(root / f"training/clean/{scene}/frame_{number:04}.png", number)
        write_flow(root / f"training/flow/{scene}/frame_{number:04}.flo", np.full((8, 12, 2), float(number)))

    def scenes(kind):
        return {name.partition("/")[0] for name in open_dataset(f"sintel_clean{kind}:{root}").names}

    assert scenes("_train") == {"alley_1", "cave_4"}
    assert (scenes("_zhao_train"), scenes("_zhao_val")) == ({"alley_1", "cave_2"}, {"ambush_2", "cave_4"})
    every_third = open_dataset(f"sintel_clean_val:{root}")
    assert every_third.names == ["ambush_2/frame_0001", "ambush_2/frame_0004", "cave_2/frame_0003"]
    assert speeds(every_third) == [1, 4, 3]


def test_spring_pairs_each_direction_with_its_own_flow(root):
    for sequence, number in itertools.product(("0001", "0002"), (1, 2, 3)):
        write_frame(root / f"train/{sequence}/frame_left/frame_left_{number:04}.png", number)
        for kind, sign in (("flow_FW_left", 1), ("flow_BW_left", -1)):
            write_flo5(root / f"train/{sequence}/{kind}/{kind}_{number:04}.flo5", np.full((16, 24, 2), sign * number))
    whole = open_dataset(f"spring:{root}")[:4]
    assert (levels(whole), speeds(whole)) == ([[1, 2], [2, 3], [2, 1], [3, 2]], [1, 2, -2, -3])
    assert levels(open_dataset(f"spring:{root}", frame_count=3)[:2]) == [[1, 2, 3], [3, 2, 1]]
    split = open_dataset(f"spring_val:{root}")
    assert (split.names, speeds(split)) == (["0002/FW_left_0001", "0002/FW_left_0002"], [0.5, 1])
    assert (split[0].frames.shape, split[0].truth.valid.shape) == ((2, 4, 6, 3), (4, 6))


def test_hd1k_pairs_stay_within_a_sequence(root):
    for sequence, number in itertools.product((8, 9), (0, 1)):
        write_frame(root / f"hd1k_input/image_2/{sequence:06}_{number:04}.png", 10 * sequence + number)
        write_flow(root / f"hd1k_flow_gt/flow_occ/{sequence:06}_{number:04}.png", np.full((8, 12, 2), 3.0))
    assert levels(open_dataset(f"hd1k:{root}")) == [[80, 81], [90, 91]]
    split = open_dataset(f"hd1k_val:{root}")
    assert (levels(split), speeds(split)) == ([[90, 91]], [1.5])


@pytest.mark.parametrize(
    ("kind", "scene", "wanted"),
    [
        ("driving_final", "35mm_focallength/scene_backwards/slow", [6, -7, 106, -107]),
        ("driving_final_sample", "15mm_focallength/scene_forwards/fast", [6]),
        ("things_final_test", "TEST/B/0003", [6, -7, 106, -107]),
    ],
)
def test_scene_flow_pairs_each_camera_and_direction_with_its_own_flow(kind, scene, wanted, root):
    for (camera, offset), number in itertools.product({"left": 0, "right": 100}.items(), (6, 7)):
        write_frame(root / f"frames_finalpass/{scene}/{camera}/{number:04}.png", offset + number)
        for direction, sign in (("Future", 1), ("Past", -1)):
            name = f"into_{direction.lower()}/{camera}/OpticalFlowInto{direction}_{number:04}_{camera[0].upper()}.pfm"
            write_pfm(root / "optical_flow" / scene / name, np.full((8, 12, 2), sign * (offset + number)))
    dataset = open_dataset(f"{kind}:{root}")
    assert (speeds(dataset), [first for first, _ in levels(dataset)]) == (wanted, np.abs(wanted).tolist())


def test_chairs_follow_their_list_and_wild_flow_is_unknown(root):
    for number in (1, 3):
        write_frame(root / f"data/{number:05}_img1.ppm", number)
        write_frame(root / f"data/{number:05}_img2.ppm", 10 + number)
        write_flow(root / f"data/{number:05}_flow.flo", np.full((8, 12, 2), 400.0 * number))
    assert [example.truth.valid.any() for example in open_dataset(f"chairs:{root}")] == [True, False]
    with pytest.raises(InputError, match=r"FlyingChairs_train_val\.txt is missing"):
        open_dataset(f"chairs_val:{root}")
    (root / "FlyingChairs_train_val.txt").write_bytes(b"1\r\n1\r\n2\r\n")
    assert [levels(open_dataset(f"chairs_{part}:{root}")) for part in ("train", "val")] == [[[1, 11]], [[3, 13]]]


def test_in_the_zero_flow_test_nothing_moves():
    scenes = open_dataset("procedural:0,1", size=(16, 16), frame_count=3)
    example = frozen(scenes)[0]
    np.testing.assert_array_equal(example.frames, [scenes[0].frames[1]] * 3)
    assert example.truth.valid.all() and not example.truth.flow.any()
