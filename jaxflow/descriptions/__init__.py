"""Typed, frozen descriptions of what an experiment is made of. They need no JAX, so `--help` is quick."""

from jaxflow.descriptions.components import Attack, Evaluation, Physical, Placement, Run, Setting, Training

__all__ = ["Attack", "Evaluation", "Physical", "Placement", "Run", "Setting", "Training"]
