"""What the experiments in the protocol of Ranjan et al. (ICCV 2019) share. The other presets build on it.

The DICL table does not name its checkpoint. Its 8.98 px is too high for the one tuned on KITTI, so this takes the
Things variant, which has no download: put its checkpoint at weights/dicl_things.pth.tar.
"""

NETWORKS = [
    *((name, None) for name in ("flownetc", "flownet2", "spynet", "pwcnet", "back2future")),
    ("dicl_things", "weights/dicl_things.pth.tar"),
]


def get_config() -> dict:
    return {"protocol": "ranjan", "grid": {"network+weights": NETWORKS}, "eval_grid": {"defense": ["none"]}}
