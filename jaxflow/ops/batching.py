"""Mapping a function over a leading axis."""

from collections.abc import Callable
from typing import Any

import jax


def over_axis(function: Callable, shared: int = 0) -> Callable:
    """`jax.vmap` over all but the first `shared` arguments, and a plain call where there is one item.

    Every vmap traces the whole network once more, and its axis of length 1 slows a CPU's copies.
    """

    def mapped(*arguments: Any) -> Any:
        fixed, stacked = arguments[:shared], arguments[shared:]
        if len(jax.tree.leaves(stacked)[0]) > 1:
            return jax.vmap(lambda *items: function(*fixed, *items))(*stacked)
        return jax.tree.map(lambda x: x[None], function(*fixed, *jax.tree.map(lambda x: x[0], stacked)))

    return mapped
