"""The process around a running command."""

import contextlib
from collections.abc import Iterator

import cv2
import jax

from jaxflow.errors import InputError
from jaxflow.runs.process import tune_process


@contextlib.contextmanager
def running() -> Iterator[None]:
    tune_process()
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # its failures become our own messages
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        remedy = "Lower --config.size, or in evaluation --config.eval_batch."
        raise InputError(f"{str(error).splitlines()[0]}\n{remedy}") from error
