"""What the experiments of Scheurer et al. (WACV 2024) share. The other presets build on it.

Its networks run as that code runs them, and frames are padded before they are defended.
"""

NETWORKS = ["flownetc", "flownetc_robust", "spynet", "pwcnet", "raft", "gma", "flowformer"]


def get_config() -> dict:
    return {"convention": "wacv", "pad_first": True, "grid": {"network": NETWORKS}}
