"""A profile's strategic merge patch, and the JSON patch that a webhook answers with."""

from collections.abc import Iterator
from typing import Any

from koordlet.api.documents import MAX_DEPTH
from koordlet.api.errors import Field

Json = dict[str, Any]

_BY_NAME = ("containers", "initContainers", "env", "volumes")


def patch_faults(part: object, field: Field) -> Iterator[tuple[Field, str]]:
    """Yield what `merged` cannot do as Kubernetes would."""
    if not isinstance(part, dict):
        yield field, "expected a map"
        return
    if len(field) > MAX_DEPTH:
        yield field, f"nested more than {MAX_DEPTH} deep"
        return
    for key, value in part.items():
        if key.startswith("$"):
            yield (*field, key), "directives are not supported"
        elif isinstance(value, dict):
            yield from patch_faults(value, (*field, key))
        elif isinstance(value, list) and key not in _BY_NAME:
            yield (*field, key), f"this list cannot be merged; only {', '.join(_BY_NAME)} can"
        elif isinstance(value, list):
            for i, item in enumerate(value):
                if isinstance(item, dict) and not (item.get("name") and isinstance(item["name"], str)):
                    yield (*field, key, i), "it needs a name"
                yield from patch_faults(item, (*field, key, i))


def merged(old: object, patch: Json) -> Json:
    """Merge maps by key and lists by name. A null removes its key, and a new item goes last."""
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        elif isinstance(value, dict):
            new[key] = merged(new.get(key), value)
        elif isinstance(value, list):
            # Not through a map of the old ones, as a variable may be named twice.
            patches, items = {item["name"]: item for item in value}, new.get(key) or ()
            known = {item.get("name") for item in items}
            new[key] = [merged(item, patches.get(item.get("name"), {})) for item in items]
            new[key] += [merged(None, item) for name, item in patches.items() if name not in known]
        else:
            new[key] = value
    return new


def json_patch(old: object, new: object, path: str = "") -> Iterator[Json]:
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": inner}
            elif key not in old:
                yield {"op": "add", "path": inner, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], inner)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for i, pair in enumerate(zip(old, new, strict=True)):
            yield from json_patch(pair[0], pair[1], f"{path}/{i}")
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}
