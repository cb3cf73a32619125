"""What the experiments of Scheurer et al. (WACV 2024) share. The other presets build on it.

As in that code, networks follow its conventions, frames are padded first, and poses are coarse.
"""

NETWORKS = ["flownetc", "flownetc_robust", "spynet", "pwcnet", "raft", "gma", "flowformer"]


def get_config() -> dict:
    return {"convention": "wacv", "pad_first": True, "coarse_pose": True, "grid": {"network": NETWORKS}}
