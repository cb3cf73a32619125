import io
import os
import pathlib
import pickle
import re
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from jaxflow import InputError
from jaxflow.weights.checkpoint import read_checkpoint, write_checkpoint
from jaxflow.weights.torch_format import read_torch

CONTAINERS = pathlib.Path(__file__).with_name("containers")
KERNEL = np.arange(24.0).reshape(3, 2, 2, 2)


@pytest.mark.parametrize("path", sorted(CONTAINERS.glob("[!m]*.pth*")), ids=lambda path: path.name)
def test_files_of_real_pytorch_load_and_survive_conversion(path, tmp_path):
    write_checkpoint(tmp_path / "converted.safetensors", read_checkpoint(path))
    for tensors in (read_checkpoint(path), read_checkpoint(tmp_path / "converted.safetensors")):
        assert len(tensors) == 7
        np.testing.assert_array_equal(tensors["0.weight"].astype(float), KERNEL)
        np.testing.assert_array_equal(tensors["0.bias"].astype(float), [4, 6, 8])
        np.testing.assert_array_equal(tensors["1.weight"].astype(float), [0.5, 1.5, 2.5])
        assert tensors["1.num_batches_tracked"].shape == ()


def test_a_folder_holds_one_tensor_a_file():
    np.testing.assert_array_equal(read_checkpoint(CONTAINERS)["modelL1_F-1-weight"], KERNEL)


@pytest.mark.parametrize("path", sorted(CONTAINERS.glob("array-*.pt")), ids=lambda path: path.name)
def test_a_saved_array_or_tensor_is_returned_itself(path):
    array = read_torch(path.read_bytes())
    np.testing.assert_array_equal(array, np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4) / 20)
    assert array.dtype.isnative


def test_a_whole_model_is_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"such as a whole model.*\n.*save its state dict"):
        read_checkpoint(CONTAINERS / "whole-model-legacy.pt")


def zipped(pickled):
    """The bare zip checkpoint around another pickle."""
    content = io.BytesIO()
    with zipfile.ZipFile(CONTAINERS / "bare-zip.pth") as source, zipfile.ZipFile(content, "w") as target:
        for name in source.namelist():
            target.writestr(name, pickled(source.read(name)) if name.endswith("data.pkl") else source.read(name))
    return content.getvalue()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_nothing_that_a_file_names_is_imported_or_run(protocol, tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    pickled = pickle.dumps({"w": KERNEL, "a": Intruder(), "b": np.array([Intruder()])}, protocol)
    (tmp_path / "odd.pth").write_bytes(zipped(lambda _: pickled))
    np.testing.assert_equal(read_checkpoint(tmp_path / "odd.pth"), {"w": KERNEL})
    (tmp_path / "odd.pth").write_bytes(pickled)
    with pytest.raises(InputError, match="neither a PyTorch nor a safetensors file"):
        read_checkpoint(tmp_path / "odd.pth")
    assert not (tmp_path / "ran").exists()

    (tmp_path / "odd.pth").write_bytes(zipped(lambda _: b"\x80\x02}U\x01acthis\ns\ns."))  # {"a": this.s}
    assert read_checkpoint(tmp_path / "odd.pth") == {} and "this" not in sys.modules


def test_a_file_cannot_change_how_the_next_one_is_read(tmp_path):
    sets_an_attribute = b"\x80\x02}U\x01acsome\nname\nN}U\x05itemsNs\x86bs."  # some.name.items = None
    (tmp_path / "odd.pth").write_bytes(zipped(lambda _: sets_an_attribute))
    assert read_checkpoint(tmp_path / "odd.pth") == {}
    assert len(read_checkpoint(CONTAINERS / "objects-zip.pth")) == 7


@pytest.mark.parametrize(
    ("plain", "other"), [(b"FloatStorage", b"QInt8Storage"), (b"_rebuild_tensor_v2", b"_rebuild_sparse_tensor")]
)
def test_a_tensor_that_cannot_be_read_is_not_dropped(plain, other, tmp_path):
    (tmp_path / "odd.pth").write_bytes(zipped(lambda content: content.replace(plain, other)))
    with pytest.raises(InputError, match="it holds a tensor"):
        read_checkpoint(tmp_path / "odd.pth")


@pytest.mark.parametrize(
    ("shape", "cause"), [(b"K\x09K\x02K\x02K\x02", "size of buffer"), (b"J\xff\xff\xff\x7fK\x02K\x02K\x02", "claims")]
)
def test_a_tensor_cannot_claim_more_than_is_stored(shape, cause, tmp_path):
    (tmp_path / "huge.pth").write_bytes(zipped(lambda content: content.replace(b"K\x03K\x02K\x02K\x02", shape)))
    with pytest.raises(InputError, match=cause):
        read_checkpoint(tmp_path / "huge.pth")


def doubled(pair, times=60):
    value = pair(0, 0)
    for _ in range(times):
        value = pair(value, value)
    return pickle.dumps(value, 2)


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        (b"\x80\x02}" + doubled(lambda *pair: pair)[2:-1] + b"Ns.", "nests too many"),  # hashing it never ends
        (b"\x80\x02})" + b"\x85" * 10**6 + b"Ns.", "nests too many"),  # hashing it overflows the stack
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "too many objects"),
    ],
    ids=["wide", "deep", "memo"],
)
def test_a_pickle_cannot_hang_or_crash_the_reader(pickled, cause, tmp_path):
    (tmp_path / "bomb.pth").write_bytes(zipped(lambda _: pickled))
    with pytest.raises(InputError, match=cause):
        read_checkpoint(tmp_path / "bomb.pth")


def test_mappings_that_share_their_values_are_not_unfolded(tmp_path):
    (tmp_path / "bomb.pth").write_bytes(zipped(lambda _: doubled(lambda a, b: {"a": a, "b": b})))
    assert read_checkpoint(tmp_path / "bomb.pth") == {}


def test_a_tensor_cannot_repeat_one_stored_value_into_a_large_one(tmp_path):
    def repeated(content):
        content = content.replace(b"K\x03K\x02K\x02K\x02", b"J\x00\x00\x00\x01K\x02K\x02K\x02")
        return re.sub(rb"\((K.){4}t", b"(K\x00K\x00K\x00K\x00t", content, flags=re.DOTALL)

    (tmp_path / "bomb.pth").write_bytes(zipped(repeated))
    with pytest.raises(InputError, match="far more values"):
        read_checkpoint(tmp_path / "bomb.pth")


@pytest.mark.parametrize("name", ["bare-legacy.pth", "bare-zip.pth", "safetensors"])
def test_a_file_cut_anywhere_is_refused(name, tmp_path):
    content = safetensors.numpy.save({"w": KERNEL}) if name == "safetensors" else (CONTAINERS / name).read_bytes()
    for length in [*range(0, len(content), 37), len(content) - 1]:
        (tmp_path / "cut.pth").write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut\.pth"):
            read_checkpoint(tmp_path / "cut.pth")
