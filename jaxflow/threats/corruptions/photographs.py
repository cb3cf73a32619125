"""The benchmark's photographs of frost, which are downloaded on first use."""

from pathlib import Path

import numpy as np
import pooch
from PIL import Image

from jaxflow.errors import InputError, download_failure
from jaxflow.files import cache_folder, replacing

COMMIT = "c959e659c9713837d2acd7ce785a81202d4be799"
ADDRESS = f"https://raw.githubusercontent.com/bethgelab/imagecorruptions/{COMMIT}/imagecorruptions/frost/"
SHA256 = {  # The benchmark has a sixth photograph, but never draws it.
    "frost1.png": "ff9f907860bd7a835d459e32f9d588062b7f61ee267343cc7222b56753a14755",
    "frost2.png": "fe211a89b336999c207a852ce05818d4545d0b57c5beadd824b4cc9d9a9b6137",
    "frost3.png": "2d0d50b4a9bb213f38b024ef7768731bb83cc08d2f26b5766bbc167cdfa0e504",
    "frost4.jpg": "3f8b91ca1a9fa7167b09e773da53f5ae60d0a1fd88f02a783f6e328a72887f6e",
    "frost5.jpg": "5fc6a19df4a429ba68abdcc8f8a4278d4c9f81c9ccafd2c92ab0c8cf8992ebd2",
}


def load_photographs() -> list[np.ndarray]:
    """Read the photographs as 8-bit RGB, and first download those that are missing."""
    return [_load(cache_folder() / "downloads" / name) for name in SHA256]


def _load(path: Path) -> np.ndarray:
    action = "read" if path.exists() else "download"
    try:
        if action == "read":
            _verify(path)
        else:
            with replacing(path) as draft:  # a bad download must not block the next try
                pooch.HTTPDownloader()(ADDRESS + path.name, str(draft), None)
                _verify(draft)
        with Image.open(path) as photograph:
            return np.asarray(photograph.convert("RGB"))
    except (OSError, InputError) as error:
        cause = error if isinstance(error, InputError) else download_failure(error)
        raise InputError(
            f"Could not {action} {path.name}, a photograph that frost needs: {cause}.\n"
            f"Take {', '.join(SHA256)} from {ADDRESS}, put them in {path.parent} and run the command again."
        ) from error


def _verify(path: Path) -> None:
    if (digest := pooch.file_hash(str(path))) != SHA256[path.name]:
        raise InputError(f"its checksum is {digest}, but it should be {SHA256[path.name]}")
