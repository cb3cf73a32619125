"""Table 2 of Scheurer et al.: the robustness of each network for each attack and defense.

    python experiments/reproduce.py table2 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

It is the whole grid: 840 runs of 2500 steps. With --config.published_patches=DIR it trains nothing.
Published for the vanilla patch without a defense: FlowNetC 73.74 px, RAFT 0.33.
"""


def get_config() -> dict:
    return {
        "base": "wacv.py",
        "grid": {
            "defense": ["none", "lgs", "ilp"],
            "optimizer+learning_rate": [("sgd", 10), ("sgd", 100), ("ifgsm", 0.01), ("ifgsm", 0.1), ("ifgsm", 1)],
            "box": ["clip", "tanh"],
            "seed": [0, 1, 2, 3],
        },
    }
