"""The common corruptions of Hendrycks and Dietterich (ICLR 2019), at five severities, as threats."""

from jaxflow.threats.corruptions import blur, digital, noise, weather
from jaxflow.threats.corruptions.photographs import load_photographs
from jaxflow.threats.corruptions.wrapping import as_threat

CORRUPTIONS = {
    threat.__name__: threat
    for threat in (
        as_threat(noise.gaussian_noise),
        as_threat(noise.shot_noise),
        as_threat(noise.impulse_noise),
        as_threat(blur.defocus_blur),
        as_threat(blur.glass_blur),
        as_threat(blur.motion_blur),
        as_threat(blur.zoom_blur),
        as_threat(weather.snow),
        as_threat(weather.frost, photographs=load_photographs),
        as_threat(weather.fog),
        as_threat(digital.brightness),
        as_threat(digital.contrast),
        as_threat(digital.elastic_transform),
        as_threat(digital.pixelate),
        as_threat(digital.jpeg_compression),
    )
}

__all__ = ["CORRUPTIONS"]
