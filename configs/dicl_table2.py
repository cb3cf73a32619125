"""Table 2 of the DICL supplement: the error against ground truth for four patch sizes.

    python experiments/reproduce.py dicl_table2 --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

240 runs of 8000 updates: two rates and five seeds, as Ranjan et al. advise.
Published for FlowNetC: 14.56 px unattacked, and 29.07, 40.27, 82.41 and 95.32 attacked.
"""

# The largest patch needs a larger crop. The loss is a mean over the crop, so the rate grows with its area.
SIZES = [
    (size, (crop, crop), rate * (crop / 256) ** 2)
    for size, crop in ((25, 256), (51, 256), (102, 256), (153, 384))
    for rate in (500, 5000)
]


def get_config() -> dict:
    return {"base": "ranjan.py", "grid": {"patch_size+crop+learning_rate": SIZES, "seed": list(range(5))}}
