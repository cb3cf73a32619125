"""Sensor noise, which is new in each frame."""

import numpy as np

from jaxflow.threats.corruptions.wrapping import Draws, Picture


def gaussian_noise(image: Picture, severity: int, draws: Draws) -> Picture:
    """Add Gaussian noise to every value."""
    sigma = (0.08, 0.12, 0.18, 0.26, 0.38)[severity - 1]
    return draws.fresh.normal(image, sigma)


def shot_noise(image: Picture, severity: int, draws: Draws) -> Picture:
    """Count few photons, so that every value has Poisson noise."""
    photons = (60, 25, 12, 5, 3)[severity - 1]
    return draws.fresh.poisson(photons * image) / photons


def impulse_noise(image: Picture, severity: int, draws: Draws) -> Picture:
    """Set a share of the values to 0 or 1."""
    share = (0.03, 0.06, 0.09, 0.17, 0.27)[severity - 1]
    hit, coin = draws.fresh.random_sample((2, *image.shape))
    return np.where(hit < share, coin < 0.5, image)
