"""Read YAML safely, and find the line of a key."""

from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from boundedbayes._core.errors import InputError
from boundedbayes.config.base import Location, normalize_key
from boundedbayes.config.limits import MAX_FILE_DEPTH, MAX_FILE_VALUES


def parse_yaml(content: bytes | str, source: str) -> Any:
    """Plain data from YAML 1.2. No tag can build an object or run code."""
    try:
        _validate_size(content, source)
        return _create_parser().load(content)
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        raise InputError(
            f"{location}: This is not valid YAML: {problem:.200}. Check the spacing (no tabs or "
            "no-break spaces), the brackets, and that the file is UTF-8 text."
        ) from None


def find_line_number(content: bytes, location: Location) -> int:
    """The line of the deepest key along `location` that the file has."""
    node = _create_parser().compose(content)
    line = node.start_mark.line
    for component in location:
        if isinstance(node, MappingNode):
            pairs = [
                (k, v) for k, v in node.value if normalize_key(k.value) == normalize_key(component)
            ]
        elif isinstance(node, SequenceNode) and isinstance(component, int):
            pairs = [(item, item) for item in node.value[component : component + 1]]
        else:
            pairs = []
        if not pairs:
            break
        key, node = pairs[-1]
        line = key.start_mark.line
    return int(line) + 1


def _create_parser() -> YAML:
    return YAML(typ="safe", pure=True)


def _validate_size(content: bytes | str, source: str) -> None:
    """Count values as they would be once aliases are expanded, without expanding them."""
    total = 0
    anchor_sizes: dict[str, tuple[int, int]] = {}  # each anchor's number of values, and depth
    open_nodes: list[list[Any]] = []  # anchor, total at the start, deepest level inside
    for event in _create_parser().parse(content):
        depth = len(open_nodes)
        if isinstance(event, events.AliasEvent):
            # An alias inside its own anchor expands without end.
            is_recursive = any(node[0] == event.anchor for node in open_nodes)
            values, height = anchor_sizes.get(event.anchor, (1, 0))
            total += MAX_FILE_VALUES + 1 if is_recursive else values
            depth += height
        elif isinstance(event, events.CollectionStartEvent):
            open_nodes.append([event.anchor, total, depth + 1])
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start, depth = open_nodes.pop()
            total += 1
            anchor_sizes[anchor] = total - start, depth - len(open_nodes)
        else:
            total += 1
        if open_nodes:
            open_nodes[-1][2] = max(open_nodes[-1][2], depth)
        if total > MAX_FILE_VALUES or depth > MAX_FILE_DEPTH:
            raise InputError(
                f"{source}, line {event.start_mark.line + 1}: With aliases expanded, a scenario "
                f"may have {MAX_FILE_VALUES:,} values, nested {MAX_FILE_DEPTH} deep. This has more."
            )
