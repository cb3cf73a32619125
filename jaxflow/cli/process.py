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
from ml_collections import ConfigDict

from jaxflow.cli import assemble
from jaxflow.errors import InputError
from jaxflow.runs.process import tune_process

_LONGEST_LEAD = 7 * 24 * 3600  # seconds that a finished host waits for the others


@contextlib.contextmanager
def running(config: ConfigDict) -> Iterator[None]:
    tune_process()
    assemble.forget_inputs()
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # its failures become our own messages
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("absl", "jax._src.callback"):  # orbax and host callbacks log the errors that they also raise
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if (config.distributed or config.coordinator) and not config.dry_run:
        _join_hosts(config)
    before, hook = signal.signal(signal.SIGTERM, _interrupt), sys.unraisablehook
    sys.unraisablehook = _interrupt_again
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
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


def _join_hosts(config: ConfigDict) -> None:
    """Hosts only take a share each, since runs need no collectives."""
    if bool(config.coordinator) != bool(config.share):
        raise InputError("Give either --distributed alone, or --coordinator=HOST:PORT with --share=INDEX/COUNT.")
    index, count = config.share or (None, None)
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(
            config.coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if config.coordinator else None,
            shutdown_timeout_seconds=_LONGEST_LEAD,
            coordinator_bind_address=config.coordinator,
        )
    except ValueError as error:
        raise InputError(
            f"Found no cluster ({error}).\nGive --coordinator=HOST:PORT and --share=INDEX/COUNT."
        ) from error
    config.share = jax.process_index(), jax.process_count()
