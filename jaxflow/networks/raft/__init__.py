"""RAFT (Teed and Deng, ECCV 2020) and the networks built from its parts."""
