"""What the experiments of Scheurer et al. (WACV 2024) share. The other presets build on it.

As in that code, the attack is the paper's, networks follow its conventions, frames are padded first, and
poses are coarse.
"""

NETWORKS = ["flownetc", "flownetc_robust", "spynet", "pwcnet", "raft", "gma", "flowformer"]


def get_config() -> dict:
    as_their_code = {"attack": "paper", "convention": "wacv", "pad_first": True, "coarse_pose": True}
    return as_their_code | {"grid": {"network": NETWORKS}}
