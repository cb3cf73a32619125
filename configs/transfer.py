"""The transfer matrix: each network's patch of 51 px, scored on every network.

    python experiments/reproduce.py transfer --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

6 runs of 8000 updates, which zero_flow shares. The diagonal is a column of the DICL table, with one trial.
"""


def get_config() -> dict:
    return {"base": "ranjan.py", "transfer": True}
