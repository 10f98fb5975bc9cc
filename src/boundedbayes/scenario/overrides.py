"""Change a scenario's plain data by dotted key."""

from typing import Any

from boundedbayes._core.errors import InputError, suggest_name
from boundedbayes.config.base import normalize_key
from boundedbayes.config.serialization import to_plain_data


def apply_override(data: Any, key: str, value: Any) -> None:
    """Set `value` at a key such as ``population.children.lam``, in place. None removes the key."""
    _set_nested_value(data, key.split("."), value, key)


def _set_nested_value(container: Any, path: list[str], value: Any, key: str) -> None:
    component, *remaining = path
    for slot in _match_component(container, component, key):
        if remaining:
            if isinstance(container, dict) and container.get(slot) is None:
                container[slot] = {}
            _set_nested_value(container[slot], remaining, value, key)
        elif value is None and isinstance(container, dict):
            container.pop(slot, None)
        else:
            container[slot] = to_plain_data(value, resolved=False)


def _match_component(container: Any, component: str, key: str) -> list[Any]:
    """The indices or keys of `container` that one component of a dotted key selects."""
    if isinstance(container, list):
        names = [entry.get("cohort") if isinstance(entry, dict) else None for entry in container]
        indices = [i for i, name in enumerate(names) if component in ("*", str(name))]
        indices = indices or [i for i in range(len(container)) if component == str(i)]
        if not indices:
            known = [str(index if name is None else name) for index, name in enumerate(names)]
            raise InputError(
                f"Cannot set {key}: there is no {component!r}. {suggest_name(component, known)}"
            )
        return indices
    if isinstance(container, dict):
        exact = [name for name in container if str(name) in (component, f"{component}.0")]
        similar = [name for name in container if normalize_key(name) == normalize_key(component)]
        return exact or similar or [component]
    raise InputError(f"Cannot set {key}: {container!r:.60} has no {component!r} inside it.")
