"""What may be done to frames."""

from jaxflow.threats.patch import PatchThreat, posed
from jaxflow.threats.threat import Perturbation, Threat

__all__ = ["PatchThreat", "Perturbation", "Threat", "posed"]
