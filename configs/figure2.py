"""Figure 2 of Scheurer et al.: what ILP and LGS do to clean and attacked frames, in figures/panel.pdf.

    python experiments/reproduce.py figure2 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

40 runs of 2500 steps. After table2 it trains nothing more.
"""


def get_config() -> dict:
    return {"base": "figure1.py", "defense": "none", "eval_grid": {"defense": ["ilp", "lgs"]}}
