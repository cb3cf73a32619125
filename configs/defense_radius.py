"""The sweep of Scheurer et al. over ILP's inpainting radius, in figures/parameters_1.pdf.

    python experiments/reproduce.py defense_radius --config.train_data=kitti_raw:DIR --config.eval_data=kitti2015:DIR

One vanilla patch against FlowNetC, scored in 15 setups. They chose 5.
"""


def get_config() -> dict:
    return {
        "base": "defense_blocks.py",
        "block_size": 16,
        "overlap": 8,
        "eval_grid": {"defense": ["ilp"], "radius": list(range(1, 16))},
    }
