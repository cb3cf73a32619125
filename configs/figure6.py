"""Figure 6 of Scheurer et al.: how a patch draws LGS away from the rest of the frame, in figures/panel.pdf.

    python experiments/reproduce.py figure6 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

40 runs of 2500 steps. After table2 it trains nothing more.
"""


def get_config() -> dict:
    return {"base": "table2.py", "network": "raft", "defense": "lgs", "eval_grid": {"defense": ["none", "lgs"]}}
