"""Datasets and file formats."""

from jaxflow.data.dataset import Dataset, Example, unit_range
from jaxflow.data.flow_files import GroundTruth, read_flow, write_flow
from jaxflow.data.images import read_image
from jaxflow.data.kinds import open_dataset

__all__ = [
    "Dataset",
    "Example",
    "GroundTruth",
    "open_dataset",
    "read_flow",
    "read_image",
    "unit_range",
    "write_flow",
]
