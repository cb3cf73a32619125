"""The process around a running command."""

import contextlib
import errno
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

import cv2
import jax

from jaxflow.errors import InputError
from jaxflow.ops.memory import is_exhausted


@contextlib.contextmanager
def running() -> Iterator[None]:
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # its failures become our own messages
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("absl", "jax._src.callback"):  # orbax and host callbacks log the errors that they also raise
        logging.getLogger(name).setLevel(logging.CRITICAL)
    before, hook = signal.signal(signal.SIGTERM, _interrupt), sys.unraisablehook
    sys.unraisablehook = _interrupt_again
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if not is_exhausted(error):
            raise
        remedy = "Lower --config.size, or --population in training, or --eval_batch in scoring."
        raise InputError(f"{str(error).splitlines()[0]}\n{remedy}") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"Cannot write: {error.strerror}. Make room, and run the same command to go on.") from error
    finally:
        signal.signal(signal.SIGTERM, before)
        sys.unraisablehook = hook


def _interrupt(number: int, _: object) -> NoReturn:
    """Pre-emption is treated like Ctrl-C, on which training and scoring save where they are."""
    raise KeyboardInterrupt(number)


def _interrupt_again(lost: Any) -> None:
    """Python drops an interruption that it raises within JAX's callback for the garbage collector."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, lost.exc_value.args or [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)
