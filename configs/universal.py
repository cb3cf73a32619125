"""One patch of 51 px, trained against FlowNet2 and PWC-Net at once and scored on five networks.

    python experiments/reproduce.py universal --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

One run of 8000 updates. The code of Ranjan et al. has no such training, so there is no figure to expect.
"""


def get_config() -> dict:
    return {
        "base": "ranjan.py",
        "network": "flownet2",
        "weights": None,
        "also_against": "pwcnet",
        "eval_grid": {"network": ["flownetc", "flownet2", "spynet", "pwcnet", "back2future"]},
    }
