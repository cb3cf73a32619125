"""Figure 3 of Scheurer et al.: the strongest patches of each network and attack, in figures/patches.pdf.

    python experiments/reproduce.py figure3 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

840 runs of 2500 steps. After table2 it trains nothing more.
"""


def get_config() -> dict:
    return {"base": "table2.py", "eval_grid": {"defense": ["none"]}}
