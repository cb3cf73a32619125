"""Optical-flow networks as Flax modules that load the published PyTorch weights."""

from jaxflow.networks.bridge import from_torch
from jaxflow.networks.gradient_free import CLASSICAL, from_numpy
from jaxflow.networks.loading import NETWORKS, build_network, load_network
from jaxflow.networks.network import Network
from jaxflow.networks.ptlflow import from_ptlflow

__all__ = ["CLASSICAL", "NETWORKS", "Network", "build_network", "load_network"]
__all__ += ["from_numpy", "from_ptlflow", "from_torch"]
