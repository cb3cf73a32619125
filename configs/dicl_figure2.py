"""Figure 2 of the DICL supplement: its flow on FlyingChairs and FlyingThings3D, in figures/flows.pdf.

    python experiments/reproduce.py dicl_figure2

It looks for data/chairs and data/things; for other places give --eval_grid.eval_data=KIND:DIR,KIND:DIR.
It trains nothing, and takes one flow a pair.
"""


def get_config() -> dict:
    return {
        "base": "dicl_figure1.py",
        "train": False,
        "size": None,
        "eval_grid": {"eval_data": ["chairs_val:data/chairs", "things_clean_test:data/things"]},
    }
