"""The limits of the threats' parameters. A name has the same limits in every threat."""

from typing import Any

from jaxflow.descriptions.options import Option

_KINDS: dict[str, tuple[type, tuple[float, float]]] = {
    "epsilon": (float, (1e-9, 1)),
    "step_size": (float, (1e-9, 2)),
    "gradients": (int, (1, 10**6)),
    "flows": (int, (1, 10**7)),
    "patch_size": (int, (1, 10**4)),
    "patch_count": (int, (1, 16)),
    "joint": (bool, (0, 1)),
    "universal": (bool, (0, 1)),
    "square_patch": (bool, (0, 1)),
}


def checked(**parameters: Any) -> dict[str, Any]:
    """Return the parameters in their proper types, or raise an `InputError` that names the bad one."""

    def parse(name: str, value: Any) -> Any:
        kind, limits = _KINDS[name]
        return Option(None, "", limits, name=name, kind=kind).parse(value)

    return {name: parse(name, value) if name in _KINDS else value for name, value in parameters.items()}
