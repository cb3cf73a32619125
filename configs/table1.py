"""Table 1 of Scheurer et al.: the clean EPE of each network under each defense.

    python experiments/reproduce.py table1 --config.eval_data=kitti2015:DIR

It trains nothing, and takes 21 flows a pair. Published for RAFT: 0.63 px, with LGS 1.42, with ILP 1.36.
"""


def get_config() -> dict:
    return {"base": "wacv.py", "train": False}
