"""Figure 1 of the DICL supplement: DICL's flow under a patch of 51 px, in figures/panel.pdf.

    python experiments/reproduce.py dicl_figure1 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

10 runs of 8000 updates. After dicl_table2 it trains nothing more.
"""


def get_config() -> dict:
    return {
        "base": "ranjan.py",
        "grid": {
            "network+weights": [("dicl_things", "weights/dicl_things.pth.tar")],
            "learning_rate": [500, 5000],
            "seed": list(range(5)),
        },
    }
