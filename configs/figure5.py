"""Figure 5 of Scheurer et al.: clean against robustness EPE, in figures/trade_off.pdf.

    python experiments/reproduce.py figure5 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

It is the sweep of Table 2, whose diagonal it plots against Table 1. After table2 it trains nothing more.
"""


def get_config() -> dict:
    return {"base": "table2.py"}
