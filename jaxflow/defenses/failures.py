"""Short messages for failures of a user's code, which say on which pair and at which line it failed."""

import contextlib
import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxflow.errors import InputError
from jaxflow.files import is_users

_FRAME = re.compile(r'^ +File "([^<].*)", line (\d+).*$', re.MULTILINE)
_LISTED_PAIRS = 8


class CodeError(InputError):
    """A defense or a network returned something that it must not."""

    def __init__(self, function: Any, returned: str) -> None:
        super().__init__(f"{_defined_at(function)} returned {returned}.")


def cause_of(error: Exception) -> str:
    """The error in one line, with the last line of the user's code that it passed."""
    if _is_from_host(error):  # It arrives with its traceback as text, which ends with the cause.
        ending = _FRAME.split(str(error))[-1].splitlines()
        cause = next((line for line in ending if line[:1].strip()), str(error).splitlines()[0])
    else:
        cause = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    ours = re.match(r"(?:[\w.]+\.)?(?:Input|Code)Error: (.*)", cause)
    return ours[1] if ours else cause + _users_line(error)


def _defined_at(function: Any) -> str:
    """A function's name, with its file and line, through any wrappers that bind its parameters."""
    while inner := getattr(function, "func", None) or getattr(function, "__wrapped__", None):
        function = inner
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    return f"{name} ({code.co_filename}, line {code.co_firstlineno})" if code else name


@contextlib.contextmanager
def naming_pairs(pairs: Sequence[str] | Callable[[], Sequence[str]] = (), tracing: bool = False) -> Iterator[None]:
    """Around running a pipeline: a failure in a host callback becomes an InputError that names the `pairs` at work.

    With `tracing`, so does any error that the user's code raises, as it may on frames of another size.
    """
    try:
        yield
    except Exception as error:
        if not (_is_from_host(error) or isinstance(error, CodeError) or (tracing and _users_line(error))):
            raise
        names = list(dict.fromkeys(pairs() if callable(pairs) else pairs))
        listed = ", ".join(names[:_LISTED_PAIRS]) + ", ..." * (len(names) > _LISTED_PAIRS)
        where = f" on {'one of the pairs' if names[1:] else 'the pair'} {listed}" if names else ""
        remedy = "Mend the defense or the network for such frames."
        raise InputError(f"The flow failed{where}: {cause_of(error)}\n{remedy}") from error


def _is_from_host(error: Exception) -> bool:
    return not isinstance(error, InputError) and bool(re.match(r"(?i)[A-Z_]+: .*callback.*Traceback", str(error)))


def _users_line(error: Exception) -> str:
    text = str(error) if _is_from_host(error) else "".join(traceback.format_tb(error.__traceback__))
    lines = [f" ({file}, line {line})" for file, line in _FRAME.findall(text) if is_users(file)]
    return lines[-1] if lines else ""
