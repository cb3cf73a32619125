"""RAFT-small at a size that suits a CPU: half the frame, half the patch, an eighth of the steps.

    jaxflow attack --config=configs/small.py --workdir=work/vanilla --config.train_data=kitti_raw:DIR
    jaxflow evaluate --config=configs/small.py --workdir=work/vanilla --config.eval_data=kitti2015:DIR
    python experiments/reproduce.py table3 --config=configs/small.py --config.eval_data=kitti2015:DIR

A patch takes a few minutes on 2 cores. No paper has this setting; docs/results.md has the numbers to expect.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict({"network": "raft_small", "size": (192, 640), "patch_size": 50, "steps": 300})
