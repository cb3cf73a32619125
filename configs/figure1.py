"""Figure 1 of Scheurer et al.: patches, defended frames and flows, in figures/panel.pdf.

    python experiments/reproduce.py figure1 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

120 runs of 2500 steps. After table2 it trains nothing more.
"""


def get_config() -> dict:
    return {"base": "table2.py", "network": "flownetc"}
