"""The zero-flow test of Ranjan et al.: two identical frames, with and without a patch of 51 px.

    python experiments/reproduce.py zero_flow --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

6 runs of 8000 updates. Any error in its tables is flow where there is none.
"""


def get_config() -> dict:
    return {"base": "ranjan.py", "zero_flow": True}
