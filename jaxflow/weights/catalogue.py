"""The published weight sets: where each lies, its licence, its checksum and its published error."""

import dataclasses
from pathlib import Path
from typing import Literal, NamedTuple

from jaxflow.errors import InputError


class Published(NamedTuple):
    epe: float  # the mean over the 200 training pairs of KITTI 2015
    source: str


@dataclasses.dataclass(frozen=True)
class WeightSet:
    networks: tuple[str, ...]  # a network's default is the first set that lists it
    files: tuple[str, ...]
    url: str
    licence: str
    # "direct": `url` with {file} filled in. "zip": an archive of the files. "by hand": a page for a person.
    # "bundled": part of this package.
    access: Literal["direct", "zip", "by hand", "bundled"] = "direct"
    sha256: str = ""  # of the files in a row; only the start of it where the publisher gives no more
    published: Published | None = None


_WACV = "Scheurer et al., convention wacv"
_TORCHVISION = "torchvision, with 24 iterations"
_MAX_PLANCK = "Max Planck: non-commercial research, no passing on"
_PWC_FOLDER = "https://github.com/NVlabs/PWC-Net/raw/master/PyTorch"


SPYNET_SETS = {  # the letter in the file names: training data, checksum
    "F": ("sintel-final", "52f4876e7757259660a8a847de514c46af6424bea29d53e75f2ca8e5dcdbe306"),
    "C": ("sintel-clean", "ec14bc922881d02f75d7929c9ce13862775fd6299ae59c55b7e5d51e73130187"),
    "K": ("kitti", "b07887e76011a44829d57d5174e1d082305dba9f04574d895e9bcd63bc3d2fea"),
    "3": ("chairs-final", "2944607b3a8e2cf39a0cc9ded8863580d02af9caefc96dcdcd118d8707fd4698"),
    "4": ("chairs-clean", "00fb4fefd75a308e4ad37f6db22f0760422c02d3a5780ab6bba5a280d8dac153"),
}


def spynet_level(level: int, letter: str) -> int:
    """The level whose files a level reads: the Chairs sets have none of their own for the finest."""
    return min(level, 5) if letter.isdigit() else level


def _spynet(letter: str, sha256: str) -> WeightSet:
    files = [
        f"modelL{level}_{letter}-{layer}-{part}.pth.tar"
        for level in range(1, spynet_level(6, letter) + 1)
        for layer in range(1, 6)
        for part in ("weight", "bias")
    ]
    url = (
        "https://raw.githubusercontent.com/anuragranj/flowattack/"
        "34a17f5c4a877b1b49c4cdd30961000fe5072baf/models/spynet_models/{file}"
    )
    published = Published(24.03, _WACV) if letter == "F" else None
    return WeightSet(("spynet",), tuple(files), url, _MAX_PLANCK, "direct", sha256, published)


def _raft(network: str, variant: str, sha256: str = "", published: Published | None = None) -> WeightSet:
    url = "https://www.dropbox.com/s/4j4z58wuv8o0mfz/models.zip?dl=1"
    return WeightSet((network,), (f"raft-{variant}.pth",), url, "BSD-3-Clause", "zip", sha256, published)


def _torchvision(name: str, sha256: str, epe: float | None = None) -> WeightSet:
    network = "raft_small" if "small" in name else "raft"
    files, url = (f"{name}-{sha256}.pth",), "https://download.pytorch.org/models/{file}"
    networks = (f"{network}_torchvision", network)
    published = Published(epe, _TORCHVISION) if epe else None
    return WeightSet(networks, files, url, "BSD-3-Clause", "direct", sha256, published)


def _file(network: str, url: str, licence: str, published: Published | None = None) -> WeightSet:
    return WeightSet((network,), (url.rpartition("/")[2],), url, licence, published=published)


def _drive(network: str, file: str, place: str, licence: str, published: Published | None = None) -> WeightSet:
    """Google Drive asks a person to confirm large downloads."""
    return WeightSet((network,), (file,), f"https://drive.google.com/{place}", licence, "by hand", "", published)


def _gma(variant: str, published: Published | None = None) -> WeightSet:
    url = f"https://raw.githubusercontent.com/zacjiang/GMA/main/checkpoints/gma-{variant}.pth"
    return _file("gma", url, "WTFPL (code)", published)


def _flowformer(variant: str, drive_id: str, published: Published | None = None) -> WeightSet:
    return _drive("flowformer", f"{variant}.pth", f"file/d/{drive_id}/view", "Apache-2.0 (code)", published)


def _dicl(network: str, variant: str) -> WeightSet:
    return _drive(network, f"ckpt_{variant}.pth.tar", "drive/folders/1y2ISM5veD3K9D0CGJg9qEGeyaQHgLy1y", "MIT (code)")


def _back2future(variant: str) -> WeightSet:
    repository = "https://raw.githubusercontent.com/anuragranj/back2future.pytorch"
    return _file("back2future", f"{repository}/master/pretrained/b2f_{variant}.pth.tar", _MAX_PLANCK)


CATALOGUE: dict[str, WeightSet] = {
    "back2future-kitti": _back2future("kitti"),
    "back2future-sintel": _back2future("sintel"),
    "dicl-kitti": _dicl("dicl", "kitti"),
    "dicl-sintel": _dicl("dicl_sintel", "sintel"),
    "flowformer-kitti": _flowformer("kitti", "10RKHdF1mlbf2JV7_DUz14wV5VbG2W1rY", Published(0.62, _WACV)),
    "flowformer-sintel": _flowformer("sintel", "1Vtwk71rFhFQLY39e-guPPuG5OLevonhR"),
    "flowformer-things": _flowformer("things", "1iROet3XsII7GXMkTgjkU4kt_Kg-jQDVf"),
    "flowformer-things-kitti": _flowformer("things_kitti", "1xBueXJ4RzDi73Bn2tVO9qZR93flR5WwX"),
    "flowformer-chairs": _flowformer("chairs", "1v9SHsLw4IYVGARRerOJB-RsLnKBdc1We"),
    "flownet2": _drive(
        "flownet2",
        "FlowNet2_checkpoint.pth.tar",
        "file/d/1LLYdnObBYzs7rDYYUCGscuC2nwO7y85I/view",
        "research only",
        Published(11.90, "Wang et al., convention ranjan, at 384×1280"),
    ),
    "flownet2-c": _drive(
        "flownetc",
        "FlowNet2-C_checkpoint.pth.tar",
        "file/d/1elgK52N4EQVi5ywN2Ky4qWvweLh8RE2U/view",
        "research only",
        Published(15.42, _WACV),
    ),
    "flownetc-mini": WeightSet(("flownetc_mini",), ("flownetc-mini.safetensors",), "", "Apache-2.0", "bundled"),
    "flownetc-robust": _file(
        "flownetc_robust",
        "https://lmb.informatik.uni-freiburg.de/resources/binaries/cvpr22_adv_flow/RobustFlowNetC.pth",
        "non-commercial (code)",
        Published(11.10, _WACV),
    ),
    "gma-kitti": _gma("kitti", Published(0.61, _WACV)),
    "gma-sintel": _gma("sintel"),
    "gma-things": _gma("things"),
    "gma-chairs": _gma("chairs"),
    "pwcnet-chairs": _file(
        "pwcnet", f"{_PWC_FOLDER}/pwc_net_chairs.pth.tar", "CC BY-NC-SA 4.0", Published(13.26, _WACV)
    ),
    "pwcnet-sintel": _file("pwcnet", f"{_PWC_FOLDER}/pwc_net.pth.tar", "CC BY-NC-SA 4.0"),
    "raft-kitti": _raft("raft", "kitti", published=Published(0.63, _WACV)),
    "raft-sintel": _raft("raft", "sintel"),
    "raft-things": _raft("raft", "things", published=Published(5.02, _TORCHVISION)),
    "raft-chairs": _raft("raft", "chairs"),
    "raft-small": _raft(
        "raft_small",
        "small",
        "c7d41b9cc88442bb8aa911dbb33086dac55a226394b142937ff22d5578717332",
        Published(7.66, _TORCHVISION),
    ),
    "torchvision-raft-sintel-v2": _torchvision("raft_large_C_T_SKHT_V2", "ff5fadd5"),
    "torchvision-raft-sintel-v1": _torchvision("raft_large_C_T_SKHT_V1", "0b8c9e55"),
    "torchvision-raft-kitti-v2": _torchvision("raft_large_C_T_SKHT_K_V2", "b5c70766"),
    "torchvision-raft-kitti-v1": _torchvision("raft_large_C_T_SKHT_K_V1", "4a6a5039"),
    "torchvision-raft-things-v2": _torchvision("raft_large_C_T_V2", "1bb1363a", 4.51),
    "torchvision-raft-things-v1": _torchvision("raft_large_C_T_V1", "22a6c225", 5.02),
    "torchvision-raft-small-v2": _torchvision("raft_small_C_T_V2", "01064c6d", 7.60),
    "torchvision-raft-small-v1": _torchvision("raft_small_C_T_V1", "ad48884c", 7.66),
    **{f"spynet-{data}": _spynet(letter, sha256) for letter, (data, sha256) in SPYNET_SETS.items()},
}


def default_weights(network: str) -> str:
    for name, weight_set in CATALOGUE.items():
        if network in weight_set.networks:
            return name
    raise InputError(f"The catalogue has no weights for {network}. Give the path of a checkpoint.")


def identify(weights: str) -> WeightSet | None:
    """The entry of a catalogue name, or of a file that still has its published name."""
    by_file = (entry for entry in CATALOGUE.values() if entry.files == (Path(weights).name,))
    return CATALOGUE.get(weights) or next(by_file, None)
