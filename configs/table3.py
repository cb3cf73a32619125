"""Table 3 of Scheurer et al.: the robustness against the checkerboard.

    python experiments/reproduce.py table3 --config.eval_data=kitti2015:DIR

It trains nothing, and takes 42 flows a pair. Published for RAFT: 0.19 px, with LGS 1.45, with ILP 1.53.
"""


def get_config() -> dict:
    return {"base": "table1.py", "patch": "checkerboard"}
