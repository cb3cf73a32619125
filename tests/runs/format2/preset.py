def get_config():
    return {
        "network": "flownetc_mini",
        "defense": "lgs",
        "size": (64, 64),
        "patch_size": 16,
        "steps": 4,
        "train_data": "procedural:0,4",
        "eval_data": "procedural:1,2",
    }
