"""The sweep of Scheurer et al. over the defenses' block size and overlap, in figures/parameters_*.pdf.

    python experiments/reproduce.py defense_blocks --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

One vanilla patch against FlowNetC, scored in 1040 setups. They chose blocks of 16 that overlap by 8.
"""


def get_config() -> dict:
    return {
        "base": "defense_levels.py",
        "threshold": 0.15,
        "smoothing": 15,
        "scale": 15,
        "eval_grid": {"block_size+overlap": [(k, o) for k in range(1, 41) for o in range(min(k, 16))]},
    }
