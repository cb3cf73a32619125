"""The sweep of Scheurer et al. over the defenses' threshold and strength, in figures/parameters_*.pdf.

    python experiments/reproduce.py defense_levels --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

One vanilla patch against FlowNetC, scored in 242 setups. They chose a threshold of 0.15 and a strength of 15.
"""


def get_config() -> dict:
    return {
        "base": "wacv.py",
        "network": "flownetc",
        "optimizer": "sgd",
        "learning_rate": 100,
        "eval_grid": {
            "defense": ["lgs", "ilp"],
            "threshold": [step / 25 for step in range(11)],
            "smoothing+scale": [(strength, strength) for strength in range(0, 31, 3)],
        },
    }
