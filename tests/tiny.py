"""A preset that makes any command a toy."""


def get_config():
    data = {"train_data": "procedural:0,4", "eval_data": "procedural:1,2"}
    return {"network": "flownetc_mini", "size": "64x64", "patch_size": 16, "steps": 3, "attack": "paper"} | data
