"""The papers' figures, and the settings in which a result may be compared with them.

Scheurer et al., "Detection Defenses", WACV 2024: Tables 1 to 3.
Wang et al., "Displacement-Invariant Matching Cost Learning", NeurIPS 2020: Table 2 of the supplement.
"""

from collections.abc import Sequence

from jaxflow.defaults import PROTOCOLS
from jaxflow.descriptions import Placement, Setting
from jaxflow.descriptions.names import OPTIONS
from jaxflow.descriptions.options import options_of
from jaxflow.evaluation.results import Entry, Fields, show
from jaxflow.weights.catalogue import CATALOGUE, identify

# How the authors' patch files call the networks, in the order of the tables.
PATCH_PREFIXES = {
    "flownetc": "FlowNetC",
    "flownetc_robust": "FlowNetCRobust",
    "spynet": "SpyNet",
    "pwcnet": "PWCNet",
    "raft": "RAFT",
    "gma": "GMA",
    "flowformer": "FlowFormer",
}
_CLEAN = {
    "none": (15.42, 11.10, 24.03, 13.26, 0.63, 0.61, 0.62),
    "lgs": (16.70, 13.13, 25.15, 14.61, 1.42, 1.55, 1.42),
    "ilp": (16.46, 12.77, 24.74, 14.52, 1.36, 1.39, 1.30),
}
_ROBUSTNESS = {  # by the defense that the patch was trained against, and the one that it meets
    ("none", "none"): (73.74, 1.78, 1.48, 2.17, 0.33, 0.56, 0.57),
    ("none", "lgs"): (3.75, 2.97, 3.97, 3.34, 1.45, 1.31, 1.30),
    ("none", "ilp"): (4.66, 3.11, 3.34, 3.29, 1.43, 0.99, 1.41),
    ("lgs", "none"): (50.46, 0.46, 1.40, 2.10, 0.25, 0.27, 0.44),
    ("lgs", "lgs"): (23.36, 3.27, 4.05, 4.13, 1.46, 1.60, 1.67),
    ("lgs", "ilp"): (23.04, 4.21, 3.32, 3.35, 1.48, 1.54, 1.80),
    ("ilp", "none"): (56.56, 1.02, 1.45, 2.16, 0.20, 0.26, 0.45),
    ("ilp", "lgs"): (10.99, 3.68, 3.03, 4.06, 1.47, 1.57, 1.68),
    ("ilp", "ilp"): (55.26, 3.25, 3.36, 4.25, 1.49, 1.51, 1.81),
    ("checkerboard", "none"): (1.19, 0.51, 1.15, 0.90, 0.19, 0.25, 0.44),
    ("checkerboard", "lgs"): (3.69, 3.26, 3.86, 3.40, 1.45, 1.56, 1.61),
    ("checkerboard", "ilp"): (3.84, 3.35, 3.18, 3.49, 1.53, 1.57, 1.86),
}
_SIZES = (25, 51, 102, 153)
_BY_SIZE = {  # unattacked, then attacked at each size
    "flownetc": (14.56, 29.07, 40.27, 82.41, 95.32),
    "flownet2": (11.90, 17.04, 24.42, 38.57, 59.58),
    "spynet": (20.26, 20.59, 21.00, 21.22, 21.00),
    "pwcnet": (11.03, 11.37, 11.50, 11.86, 12.52),
    "back2future": (17.49, 18.04, 18.24, 18.73, 18.43),
    "dicl_things": (8.98, 9.17, 9.30, 9.52, 9.61),
}
_KITTI_PAIRS = 200

# The options that a paper's figure allows to differ from its protocol's defaults, and those that its code changes.
_FREE = {"network", "weights", "defense", "train_data", "eval_data", "seed", "precision", "threat"}
_FREE |= options_of(Setting).keys()
_WACV = {"convention": "wacv", "pad_first": True, "coarse_pose": True}


def published(entry: Entry, measure: str) -> float | None:
    """The paper's figure, if the entry is in the paper's setting: all of KITTI 2015, with the default weights."""
    setup, origin, network = entry.setup, entry.origin or {}, entry.setup["network"]
    on_kitti = setup["eval_data"].startswith("kitti2015:") and len(entry.examples) == _KITTI_PAIRS
    if not on_kitti or not _has_default_weights(setup):
        return None
    as_trained = origin.get("network") == network and origin.get("train_data", "kitti_raw:").startswith("kitti_raw:")
    known_defenses = {setup["defense"], origin.get("defense", "none")} <= _CLEAN.keys()
    posing = ["patch_size", *options_of(Placement)]
    if network in PATCH_PREFIXES and known_defenses and _agrees(setup, "wacv", _WACV, posing):
        column, attack = list(PATCH_PREFIXES).index(network), origin["defense"] if as_trained else entry.patch
        if measure == "quality_epe":
            return _CLEAN[setup["defense"]][column]
        known = as_trained or (not origin and entry.patch == "checkerboard")
        if measure == "robustness_epe" and known and _agrees(setup, "wacv", _WACV) and _agrees(origin, "wacv", _WACV):
            return _ROBUSTNESS[attack, setup["defense"]][column]
    sized = ["patch_size", "crop", "coarse_pose"]
    if network in _BY_SIZE and setup["defense"] == "none" and _agrees(setup, "ranjan", {}, sized):
        clean, *attacked = _BY_SIZE[network]
        if measure == "quality_epe":
            return clean
        vanilla = as_trained and origin["defense"] == "none"
        if vanilla and _agrees(origin, "ranjan", {}, sized) and origin.get("patch_size") in _SIZES:
            error = attacked[_SIZES.index(origin["patch_size"])]
            return {"attacked_epe": error, "difference": round(error - clean, 2)}.get(measure)
    return None


def _agrees(fields: Fields, protocol: str, changes: Fields, free: Sequence[str] = ()) -> bool:
    """Whether every option that the fields have is at the protocol's default, but for the changes and the free ones."""
    wanted = {name: option.default for name, option in OPTIONS.items()} | {"protocol": protocol, "attack": "paper"}
    wanted |= {**PROTOCOLS[protocol].defaults, **changes}
    return all(show(fields[name]) == show(wanted[name]) for name in (fields.keys() & OPTIONS) - _FREE - {*free})


def _has_default_weights(setup: Fields) -> bool:
    default = next((entry for entry in CATALOGUE.values() if setup["network"] in entry.networks), None)
    return not setup["weights"] or default is None or identify(setup["weights"]) is default
