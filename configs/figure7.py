"""Figure 7 of Scheurer et al.: the vanilla, the LGS-aware and the manual patch, in figures/patches.pdf.

    python experiments/reproduce.py figure7 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

80 runs of 2500 steps. After table2 it trains nothing more.
"""


def get_config() -> dict:
    return {"base": "figure3.py", "network": "flowformer", "defense": "none,lgs", "patch": "checkerboard"}
