"""Damaged files against every reader, under caps on memory and time: python -m tests.fuzz ROUNDS [SEED]

A reader may return, or raise a short InputError that names the file. The input of any other outcome is kept.
"""

import faulthandler
import io
import pathlib
import pickle
import pickletools
import random
import resource
import shutil
import sys
import tempfile
import warnings

import cv2
import numpy as np
import psutil

from jaxflow import InputError, load_results
from jaxflow.attack import load_patch
from jaxflow.data import open_dataset, read_flow, read_image, write_flow
from jaxflow.runs.store import read_views
from jaxflow.weights.checkpoint import read_checkpoint, write_checkpoint
from tests.data.test_benchmarks import write_flo5, write_pfm
from tests.data.videos import encode, moving
from tests.weights.test_checkpoint import CONTAINERS, zipped

STORED = pathlib.Path(__file__).parent / "runs/format1"
VIDEOS = pathlib.Path(__file__).parent / "data"
PATCHES = pathlib.Path(__file__).parent / "threats/patches"
SPARE_BYTES, SECONDS = 2**30, 20
EXTREMES = [
    b"\xff\xff\xff\x7f",
    b"\xff" * 8,
    bytes(4),
    b"\0\0\0\x10",
    b"\0\0\xff\xff",
    b"999999999",
    b"-1",
    b"null",
    b"[]",
]
OPCODES = [opcode.code.encode("latin1") for opcode in pickletools.opcodes]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 1, 2, 4, 16])):
        at = rng.randrange(min(len(content), rng.choice([64, 10**9])) + 1)
        other = rng.randrange(len(content) + 1)
        piece = rng.choice([rng.randbytes(1), rng.choice(EXTREMES), rng.choice(OPCODES), content[other : other + 20]])
        content[at : at + rng.choice([len(piece)] * 12 + [0, 0, 1, 40, 10**9])] = piece
    return bytes(content)


def convert(path):
    write_checkpoint(path.with_name("converted.safetensors"), read_checkpoint(path))


def targets(folder):
    """(file, how it is made from a generator, its reader)"""
    pixels = np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8)
    flow, array = pixels[..., :2] / 8, io.BytesIO()
    np.save(array, pixels / 255)
    write_flow(folder / "a.flo", flow)
    write_flow(folder / "a.png", flow)
    write_pfm(folder / "a.pfm", flow)
    np.save(folder / "a.npy", flow)
    np.savez_compressed(folder / "a.npz", flow=flow)
    write_flo5(folder / "a.flo5", flow)
    write_checkpoint(folder / "a.safetensors", {"weight": flow, "bias": flow[0]})
    drive = folder / "raw/2011_09_26/2011_09_26_drive_0001_sync"
    for part in ("oxts/data", "image_02/data"):
        (drive / part).mkdir(parents=True)
    for number in range(4):
        shutil.copy(folder / "a.png", drive / f"image_02/data/{number:010}.png")
    work = shutil.copytree(STORED / "sweep", folder / "sweep")

    sound = [(folder / f"a.{kind}", None, read_flow) for kind in ("flo", "png", "pfm", "flo5", "npy", "npz")]
    sound += [(folder / "a.safetensors", None, convert), (folder / "p.npy", array.getvalue(), load_patch)]
    sound += [(folder / path.name, path.read_bytes(), convert) for path in CONTAINERS.glob("*.pth*")]
    sound += [(folder / "p.png", cv2.imencode(".png", pixels)[1].tobytes(), load_patch)]
    sound += [(drive / "oxts/data/0000000001.txt", b"3.5 " * 30, lambda _: open_dataset(f"kitti_raw:{folder}/raw"))]
    sound += [(work / "views.npz", None, read_views), (work / "results.json", None, lambda _: load_results(work))]
    for suffix in (".png", ".jpg", ".ppm", ".bmp", ".tif", ".webp"):
        sound.append((folder / f"image{suffix}", cv2.imencode(suffix, pixels[..., :3])[1].tobytes(), read_image))
    sound += [(folder / "float.tif", cv2.imencode(".tif", pixels[..., 0] / np.float32(255))[1].tobytes(), read_image)]
    sound += [(folder / "patch.pt", (PATCHES / "tensor.pt").read_bytes(), load_patch)]
    videos = [VIDEOS / "trimmed.mp4", VIDEOS / "skipping.webm"]
    videos += [encode(folder / f"clip.{kind}", moving(20), options={"g": "5"}) for kind in ("ts", "flv", "avi")]
    for video in videos:
        sound.append((folder / video.name, video.read_bytes(), lambda path: open_dataset(f"video:{path}")[-1]))
    for path, content, read in sound:
        content = content or path.read_bytes()
        yield path, lambda rng, content=content: damaged(content, rng), read
        path.write_bytes(content)
    # Damage to a zip file seldom gets past its checksums, so also damage the pickle within.
    yield folder / "inner.pth", lambda rng: zipped(lambda inner: damaged(inner, rng)), convert
    plain = pickle.dumps({"model": {"w": [(1, 2.0), {3}, b"x"]}}, 4)
    yield folder / "plain.pth", lambda rng: zipped(lambda _: damaged(plain, rng)), convert


def fault(read, path):
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    try:
        read(path)
    except InputError as error:
        clear = len(str(error).splitlines()) <= 2 and len(str(error)) < 600 and str(path.parent) in str(error)
        return None if clear and not isinstance(error.__cause__, MemoryError) else repr(error)
    except Exception as error:
        return repr(error)
    finally:
        faulthandler.cancel_dump_traceback_later()


def main(rounds, seed=0):
    warnings.simplefilter("ignore")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    folder, rng, tried, faults = pathlib.Path(tempfile.mkdtemp(prefix="fuzz")), random.Random(seed), 0, 0
    load_patch(next(STORED.rglob("patch.png")))  # JAX starts its threads before the cap
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + SPARE_BYTES,) * 2)
    for path, make, read in targets(folder):
        for _ in range(rounds):
            path.write_bytes(make(rng))
            tried += 1
            if found := fault(read, path):
                faults += 1
                print(shutil.copy(path, folder / f"fault{faults}-{path.name}"), found[:300], flush=True)
    print(f"{faults} faults in {tried} files")
    if not faults:
        shutil.rmtree(folder)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
