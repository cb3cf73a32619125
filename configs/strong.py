"""The feature loss on RAFT, RAFT-small and GMA, under the paper's threat model.

    jaxflow attack --config=configs/strong.py --workdir=work/strong --config.train_data=kitti_raw:DIR

A step costs a fraction of the paper's. No paper has this attack; docs/results.md compares it with the paper's.
"""

from jaxflow import defaults


def get_config() -> dict:
    return defaults.STRONG
