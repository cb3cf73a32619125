"""DICL (Wang et al., NeurIPS 2020): a small network scores each displacement, where others take a dot product."""
