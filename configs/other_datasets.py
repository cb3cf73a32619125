"""Tables 1 and 2 of Scheurer et al. on Sintel, Spring, HD1K and Driving, with the splits of their code.

    python experiments/reproduce.py other_datasets

It looks for data/sintel, data/spring, data/hd1k and data/driving; for other places or fewer datasets give
--grid.train_data+eval_data=KIND:DIR+KIND:DIR. Each of the 6 pairs of splits is a grid of 840 runs.
"""

SPLITS = [
    *((f"{kind}_train:data/sintel", f"{kind}_val:data/sintel") for kind in ("sintel_clean", "sintel_final")),
    *((f"{kind}_train:data/{kind}", f"{kind}_val:data/{kind}") for kind in ("spring", "hd1k")),
    *((f"{kind}_sample:data/driving",) * 2 for kind in ("driving_clean", "driving_final")),
]


def get_config() -> dict:
    return {"base": "table2.py", "grid": {"train_data+eval_data": SPLITS}}
