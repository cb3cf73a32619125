"""Figure 4 of Scheurer et al.: each network's flow with and without the vanilla patch, in figures/flows.pdf.

    python experiments/reproduce.py figure4 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

280 runs of 2500 steps. After table2 it trains nothing more.
"""


def get_config() -> dict:
    return {"base": "figure3.py", "defense": "none"}
