"""Simulated conditions for a patch that is to be printed.

    jaxflow attack --config=configs/physical.py --workdir=work/poster --config.train_data=kitti_raw:DIR

A step costs about what a plain one does. No paper has this setting; docs/results.md has what it gains in simulation.
"""


def get_config() -> dict:
    conditions = {"max_tilt": 35, "max_lighting": 0.4, "max_blur": 0.8, "max_noise": 0.02}
    return conditions | {"moving": True, "inked": True, "printability": 0.1}
