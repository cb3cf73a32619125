"""The published weight sets: where each lies, its licence, its checksum and its published error."""

import dataclasses
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxflow.errors import InputError

HUB_PUBLISHER = "MemorySlices"  # SEA-RAFT's first author on the Hugging Face hub
HUB_FILE = "model.safetensors"  # the weights in each of those repositories


class HubModel(NamedTuple):
    name: str  # PUBLISHER/MODEL
    commit: str | None = None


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
    # "bundled": part of this package. "hub": the model `hub`, through Hugging Face's client.
    access: Literal["direct", "zip", "by hand", "bundled", "hub"] = "direct"
    sha256: str = ""  # of the files in a row; only the start of it where the publisher gives no more
    figures: tuple[Published, ...] = ()
    git_blob: str = ""  # the checksum of a file in its authors' repository, as `git hash-object` gives it
    copy: "WeightSet | None" = None  # a direct download, for a set that its authors hand out through Google Drive
    channel_order: Literal["bgr", "rgb"] | None = None  # for a network that is published in both
    convention: Literal["trained", "wacv"] = "trained"  # "wacv" for a set that was trained with that arithmetic
    hub: HubModel | None = None

    @property
    def published(self) -> Published | None:
        """The first figure, with the others named beside its source."""
        if not self.figures:
            return None
        first, *others = self.figures
        return Published(first.epe, "; ".join([first.source, *(f"{epe:.2f} by {source}" for epe, source in others)]))


_WACV = "Scheurer et al., convention wacv"
_TORCHVISION = "torchvision, with 24 iterations"
_MAX_PLANCK = "Max Planck: non-commercial research, no passing on"
_PWC_LICENCE = "CC BY-NC-SA 4.0"
# ptlflow's figures are those of its own files, from docs/source/results/metrics_all.csv at its commit e9cf9bc.
_PTLFLOW = "ptlflow, convention trained"
_PTLFLOW_32 = "ptlflow, with 32 iterations"
_PTLFLOW_STRETCHED = f"{_PTLFLOW}, on stretched frames"
_PTLFLOW_PADDED = "ptlflow, padding to a multiple of 32"
_FREIBURG = "https://lmb.informatik.uni-freiburg.de/resources/binaries/cvpr22_adv_flow"
_FREIBURG_LICENCE = "non-commercial (code)"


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
    figures = (Published(24.03, _WACV),) if letter == "F" else ()
    return WeightSet(("spynet",), tuple(files), url, _MAX_PLANCK, "direct", sha256, figures)


def _raft(network: str, variant: str, sha256: str, ptlflow_epe: float, *figures: Published) -> WeightSet:
    url = "https://dl.dropboxusercontent.com/s/4j4z58wuv8o0mfz/models.zip"  # from RAFT's download_models.sh
    figures += (Published(ptlflow_epe, _PTLFLOW_32),)
    return WeightSet((network,), (f"raft-{variant}.pth",), url, "BSD-3-Clause", "zip", sha256, figures)


def _torchvision(name: str, sha256: str, epe: float | None = None) -> WeightSet:
    network = "raft_small" if "small" in name else "raft"
    files, url = (f"{name}-{sha256}.pth",), "https://download.pytorch.org/models/{file}"
    networks = (f"{network}_torchvision", network)
    figures = (Published(epe, _TORCHVISION),) if epe else ()
    return WeightSet(networks, files, url, "BSD-3-Clause", "direct", sha256, figures)


def _file(network: str, url: str, licence: str, *figures: Published, **facts: Any) -> WeightSet:
    return WeightSet((network,), (url.rpartition("/")[2],), url, licence, figures=figures, **facts)


def _hashed_file(network: str, url: str, licence: str, *figures: Published, **facts: Any) -> WeightSet:
    """The file's name ends in the start of its SHA-256."""
    return _file(network, url, licence, *figures, sha256=Path(url).stem.rpartition("-")[2], **facts)


def _ptlflow(network: str, stem: str, licence: str, *figures: Published, **facts: Any) -> WeightSet:
    url = f"https://github.com/hmorimitsu/ptlflow/releases/download/weights1/{stem}.ckpt"
    return _hashed_file(network, url, licence, *figures, **facts)


def _drive(network: str, file: str, place: str, licence: str, ptlflow_stem: str, *figures: Published) -> WeightSet:
    """Google Drive asks a person to confirm large downloads, so ptlflow's copy is taken where there is one."""
    url, copy = f"https://drive.google.com/{place}", _ptlflow(network, ptlflow_stem, licence) if ptlflow_stem else None
    return WeightSet((network,), (file,), url, licence, "by hand", figures=figures, copy=copy)


def _gma(variant: str, git_blob: str, ptlflow_epe: float, *figures: Published) -> WeightSet:
    commit = "https://raw.githubusercontent.com/zacjiang/GMA/2f1fd29468a86a354d44dd25d107930b3f175043"
    figures += (Published(ptlflow_epe, _PTLFLOW_32),)
    return _file("gma", f"{commit}/checkpoints/gma-{variant}.pth", "WTFPL (code)", *figures, git_blob=git_blob)


def _pwcnet(file: str, git_blob: str, *figures: Published) -> WeightSet:
    commit = "https://raw.githubusercontent.com/NVlabs/PWC-Net/07df6eb8b22b83f4a62d18231ae4ecf9cbecce05"
    return _file("pwcnet", f"{commit}/PyTorch/{file}", _PWC_LICENCE, *figures, git_blob=git_blob, channel_order="bgr")


def _ptlflow_pwcnet(stem: str, epe: float) -> WeightSet:
    return _ptlflow("pwcnet", stem, _PWC_LICENCE, Published(epe, _PTLFLOW_STRETCHED), channel_order="rgb")


def _flowformer(variant: str, drive_id: str, sha256: str = "", epe: float = 0, *figures: Published) -> WeightSet:
    """The checksum and the error are those of ptlflow's copy."""
    stem, figures = (f"flowformer-{variant}-{sha256}", (*figures, Published(epe, _PTLFLOW))) if sha256 else ("", ())
    return _drive("flowformer", f"{variant}.pth", f"file/d/{drive_id}/view", "Apache-2.0 (code)", stem, *figures)


def _dicl(network: str, variant: str, sha256: str, figure: Published) -> WeightSet:
    folder = "drive/folders/1y2ISM5veD3K9D0CGJg9qEGeyaQHgLy1y"
    return _drive(network, f"ckpt_{variant}.pth.tar", folder, "MIT (code)", f"dicl-{variant}-{sha256}", figure)


def _back2future(variant: str, git_blob: str) -> WeightSet:
    commit = "https://raw.githubusercontent.com/anuragranj/back2future.pytorch/a3b619a9eb11c91866160565a8593dda690c2da9"
    return _file("back2future", f"{commit}/pretrained/b2f_{variant}.pth.tar", _MAX_PLANCK, git_blob=git_blob)


def _gmflow(stem: str, ptlflow_epe: float) -> WeightSet:
    url = f"https://s3.eu-central-1.amazonaws.com/avg-projects/unimatch/pretrained/gmflow-{stem}.pth"
    network, source = ("gmflow", _PTLFLOW_PADDED) if stem.startswith("scale1") else ("gmflow_refine", _PTLFLOW)
    return _hashed_file(network, url, "MIT (code)", Published(ptlflow_epe, source))


def _ptlflow_gmflow(stem: str, epe: float) -> WeightSet:
    """A set of GMFlow's first release, which its authors' later repository does not offer."""
    network = stem.partition("-")[0]
    figure = Published(epe, _PTLFLOW_PADDED if network == "gmflow" else _PTLFLOW)
    return _ptlflow(network, stem, "Apache-2.0 (code)", figure)


def _sea_raft(model: str, ptlflow_epe: float, commit: str, sha256: str) -> WeightSet:
    """The commit and the checksum are as other users of the hub recorded them."""
    hub = HubModel(f"{HUB_PUBLISHER}/{model}", commit)
    url = f"https://huggingface.co/{hub.name}/resolve/{commit}/{HUB_FILE}"
    networks, files = (f"sea_raft_{model[-1].lower()}",), (f"{model}.safetensors",)
    return WeightSet(networks, files, url, "BSD-3-Clause", "hub", sha256, (Published(ptlflow_epe, _PTLFLOW),), hub=hub)


def _adversarial(network: str, their_name: str, **facts: Any) -> WeightSet:
    """Fine-tuned by Schrodi et al. on KITTI 2012 against I-FGSM. The "l2" is its loss; its bound is 0.02 in L∞."""
    return _file(network, f"{_FREIBURG}/adv_kitti2012_{their_name}_ifgsm_l2_0.02.pth", _FREIBURG_LICENCE, **facts)


CATALOGUE: dict[str, WeightSet] = {
    "back2future-kitti": _back2future("kitti", "696c81a64aad8551b6902777b64885b21d982e53"),
    "back2future-sintel": _back2future("sintel", "06f351c38481ad71201016f8a40bf651fce46a1d"),
    "dicl-kitti": _dicl("dicl", "kitti", "4813ccab", Published(1.198, "ptlflow, padding with the frame's edge")),
    "dicl-sintel": _dicl("dicl_sintel", "sintel", "fa9fc259", Published(5.702, _PTLFLOW)),
    "flowformer-kitti": _flowformer(
        "kitti", "10RKHdF1mlbf2JV7_DUz14wV5VbG2W1rY", "d4225180", 0.485, Published(0.62, _WACV)
    ),
    "flowformer-sintel": _flowformer("sintel", "1Vtwk71rFhFQLY39e-guPPuG5OLevonhR", "cce498f8", 1.094),
    "flowformer-things": _flowformer("things", "1iROet3XsII7GXMkTgjkU4kt_Kg-jQDVf", "dbe62dd3", 4.534),
    "flowformer-things-kitti": _flowformer("things_kitti", "1xBueXJ4RzDi73Bn2tVO9qZR93flR5WwX"),
    "flowformer-chairs": _flowformer("chairs", "1v9SHsLw4IYVGARRerOJB-RsLnKBdc1We", "84881320", 9.182),
    "flownet2": _drive(
        "flownet2",
        "FlowNet2_checkpoint.pth.tar",
        "file/d/1LLYdnObBYzs7rDYYUCGscuC2nwO7y85I/view",
        "research only",
        "",  # ptlflow's FlowNet2 has the same keys, but warps, upsamples and scales differently
        Published(11.90, "Wang et al., convention ranjan, at 384×1280"),
    ),
    "flownet2-c": _drive(
        "flownetc",
        "FlowNet2-C_checkpoint.pth.tar",
        "file/d/1elgK52N4EQVi5ywN2Ky4qWvweLh8RE2U/view",
        "research only",
        "flownetc-things-cc8ac7fd",
        Published(15.42, _WACV),
        Published(11.502, _PTLFLOW_STRETCHED),
    ),
    "flownetc-mini": WeightSet(("flownetc_mini",), ("flownetc-mini.safetensors",), "", "Apache-2.0", "bundled"),
    "flownetc-mini-hardened": WeightSet(
        ("flownetc_mini",), ("flownetc-mini-hardened.safetensors",), "", "Apache-2.0", "bundled"
    ),
    "flownetc-robust": _file(
        "flownetc_robust", f"{_FREIBURG}/RobustFlowNetC.pth", _FREIBURG_LICENCE, Published(11.10, _WACV)
    ),
    "gma-kitti": _gma("kitti", "dc923ce096921dfb8411777d9df6420257c7fc77", 0.594, Published(0.61, _WACV)),
    "gma-sintel": _gma("sintel", "4a18602892b78de4c991ddb264262d5e38bdbd66", 1.46),
    "gma-things": _gma("things", "15e0e0a9eb2771c9ee6a3fe2093b27ead7ddd0d0", 4.485),
    "gma-chairs": _gma("chairs", "baf6922de3a78470e9b92b2949d0a3c732319936", 10.216),
    "gmflow-mixdata": _gmflow("scale1-mixdata-train320x576-4c3a6e9a", 3.697),
    "gmflow-things": _gmflow("scale1-things-e9887eda", 10.347),
    "ptlflow-gmflow-kitti": _ptlflow_gmflow("gmflow-kitti-af50eb2e", 2.104),
    "ptlflow-gmflow-sintel": _ptlflow_gmflow("gmflow-sintel-d6f83ccd", 3.027),
    "gmflow-refine-mixdata": _gmflow("scale2-mixdata-train320x576-9ff1c094", 2.389),
    "gmflow-refine-sintel": _gmflow("scale2-sintel-3ed1cf48", 1.975),
    "gmflow-refine-things": _gmflow("scale2-things-36579974", 6.747),
    "ptlflow-gmflow-refine-kitti": _ptlflow_gmflow("gmflow_refine-kitti-b7bf2fda", 1.363),
    "pwcnet-chairs": _pwcnet(
        "pwc_net_chairs.pth.tar", "da1bf4000b52a24d5919729be2aceb7c55c58f66", Published(13.26, _WACV)
    ),
    "pwcnet-sintel": _pwcnet("pwc_net.pth.tar", "27da4cc96929c0474f8083364712df3a1c50c52e"),
    "ptlflow-pwcnet-things": _ptlflow_pwcnet("pwcdcnet-things-cc223701", 10.288),
    "ptlflow-pwcnet-sintel": _ptlflow_pwcnet("pwcdcnet-sintel-c7d08a46", 3.122),
    "raft-kitti": _raft(
        "raft",
        "kitti",
        "b9d170362415e1a27bd8402ee966a3ddf0d60df9b2df2c0b4949f5ced490a9e6",
        0.643,
        Published(0.63, _WACV),
    ),
    "raft-sintel": _raft("raft", "sintel", "90630d2e7d488a0d3ccb5e8194524850c4c05c732ea4ff99799822c7fa5c5cbf", 1.555),
    "raft-things": _raft(
        "raft",
        "things",
        "fcfa4125d6418f4de95d84aec20a3c5f4e205101715a79f193243c186ac9a7e1",
        5.018,
        Published(5.02, _TORCHVISION),
    ),
    "raft-chairs": _raft("raft", "chairs", "c6c75465cf995d137f89ca2e2d08594ed390befbb8859f7f65c48bcc8feb0fd7", 9.88),
    "raft-small": _raft(
        "raft_small",
        "small",
        "c7d41b9cc88442bb8aa911dbb33086dac55a226394b142937ff22d5578717332",
        7.472,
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
    "sea-raft-m-kitti": _sea_raft(
        "Tartan-C-T-TSKH-kitti432x960-M",
        0.808,
        "695dd3938858641b87d85b87d2e478004b4bdbbc",
        "9a2d2a9b9e788736c0f177a17edb8cfaa3a18542242dcaeaab3f41f957e4de5a",
    ),
    "sea-raft-m-sintel": _sea_raft(
        "Tartan-C-T-TSKH432x960-M",
        0.88,
        "85a47dc9096cca6e907ef9100dc1847a19b26a2a",
        "83e4319d1029f414a342227db17f64089f21b7324da085122beb008aa9c4d0e5",
    ),
    "sea-raft-m-spring": _sea_raft(
        "Tartan-C-T-TSKH-spring540x960-M",
        5.812,
        "eb97ef34ba5d856c3fa2cdcd073150c057ac8b69",
        "cb8cfbf14c5e0f6734b64add383708b7ff68cc6089a0007c67165d4761346102",
    ),
    "sea-raft-m-things": _sea_raft(
        "Tartan-C-T432x960-M",
        4.293,
        "0ab5da9ac5e6b9c174f420b876ae3d85449c07dd",
        "41f9a087377a4d3578e57e461cc07642a41dfe5fde992215d4d26288ddba27c7",
    ),
    "sea-raft-s-kitti": _sea_raft(
        "Tartan-C-T-TSKH-kitti432x960-S",
        0.935,
        "ea7e86f88712d5d36f8bc264f196fa0153c52ea1",
        "b607b2ca2e55b1eb5d184b3a39bae24fbd8187da73aa8033fe83c83e7f12ea69",
    ),
    "sea-raft-s-sintel": _sea_raft(
        "Tartan-C-T-TSKH432x960-S",
        1.054,
        "de21657a1519e5b14d2a9c10885ec369a8654c05",
        "9752a49fca0a3f33551d51fec7bc5bd87f93a155b1e9fadd803e8176f4edb423",
    ),
    "sea-raft-s-spring": _sea_raft(
        "Tartan-C-T-TSKH-spring540x960-S",
        7.906,
        "31b9b4b711bd2d0d0d38cb99d93ba144beb2dc92",
        "d6a75e47f2630ba6c354ce84a322e24c3d9def668a6956f340a054b9a3211908",
    ),
    "sea-raft-s-things": _sea_raft(
        "Tartan-C-T432x960-S",
        4.433,
        "a8173ddd35833392fae9465606430401a47e64ea",
        "",  # no record of it is known
    ),
    **{f"spynet-{data}": _spynet(letter, sha256) for letter, (data, sha256) in SPYNET_SETS.items()},
    # These come last, so that none is a network's default.
    "flownetc-robust-adversarial": _adversarial("flownetc_robust", "robustFlow"),
    "pwcnet-adversarial": _adversarial("pwcnet", "pwcnet", channel_order="bgr", convention="wacv"),
    "raft-adversarial": _adversarial("raft", "raft"),
}


def default_weights(network: str) -> str:
    for name, weight_set in CATALOGUE.items():
        if network in weight_set.networks:
            return name
    raise InputError(f"The catalogue has no weights for {network}. Give the path of a checkpoint.")


def catalogue_name(weights: str) -> str:
    """The catalogue's name for a model that it knows on the hub. Anything else is returned as it is."""
    return next((name for name, entry in CATALOGUE.items() if entry.hub and entry.hub.name == weights), weights)


def identify(weights: str) -> WeightSet | None:
    """The entry of a catalogue name, of a name on the hub, or of a file that still has its published name."""
    files = (Path(weights).name,)
    by_file = (entry for entry in CATALOGUE.values() if files in (entry.files, entry.copy and entry.copy.files))
    return CATALOGUE.get(catalogue_name(weights)) or next(by_file, None)
