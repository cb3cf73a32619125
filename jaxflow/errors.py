"""The error for anything that the user can mend."""

import difflib
import textwrap
from collections.abc import Collection


class InputError(ValueError):
    """A file or setting that cannot be used. The message names it, the cause and the remedy."""


def one_line(error: BaseException) -> str:
    """For a library's message, which may quote a damaged file at any length."""
    return textwrap.shorten(str(error)[:1000], 200) or type(error).__name__


def check_choice(what: str, name: str, choices: Collection[str]) -> None:
    """Refuse a name that is not among the choices, and suggest the nearest one."""
    if name not in choices:
        nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"Unknown {what} {name!r}.{hint}\nChoose from: {', '.join(choices)}.")


def download_failure(error: BaseException) -> str:
    """The server's status, or else the system's own words, which lie under those of two libraries."""
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}".rstrip()
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return one_line(error)
