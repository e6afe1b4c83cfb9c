"""The YAML of a descriptor's frontmatter, as dotted keys with the place of each."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from duoduo.refusal import Refusal

# Under these, the next name is the owner's own and its value is a whole mapping.
TABLES = ("profile.", "mcp.")
MAX_OPEN_BRACKETS = 100  # The parser's time grows with the square of their number.


class Setting(NamedTuple):
    name: Node
    node: Node
    value: Any


class _Fault(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line = line  # Within the header, from 0.
        self.cause = cause


class _Reader(YAML):
    def official_plug_ins(self) -> list[str]:
        """None is used, and every new reader would search the disk for them."""
        return []


def parser() -> YAML:
    return _Reader(typ="safe", pure=True)


def read(header: str, path: Path, first_line: int) -> dict[str, Setting]:
    try:
        return _settings(header)
    except _Fault as raised:
        fault = raised
    except MarkedYAMLError as error:
        fault = _located(error)
    except RecursionError:
        fault = _Fault(0, "nested too deeply")
    except (YAMLError, ValueError) as error:
        fault = _Fault(0, str(error).partition("\n")[0])
    lines = header.split("\n")
    source = lines[min(fault.line, len(lines) - 1)]
    cause = fault.cause
    if re.search(r"(:|^\s*-)\s+[*@%`&!]", source) and "aliases" not in cause:
        cause = "a value that starts with * @ % ` & or ! needs quotes around it"
    raise Refusal("bad_descriptor", f"{path} line {first_line + fault.line}: {cause}.")


def _settings(header: str) -> dict[str, Setting]:
    _check_depth(header)
    reader = parser()
    root = reader.compose(header)
    if root is None:
        return {}
    if not isinstance(root, MappingNode):
        raise _Fault(root.start_mark.line, "each setting must look like `key: value`")
    _check_plain(root, set())
    found: dict[str, Setting] = {}
    _collect(reader, root, "", found)
    return found


def _check_depth(header: str) -> None:
    depth = 0
    for bracket in re.finditer(r"[][{}]", header):
        depth = depth + 1 if bracket[0] in "[{" else max(0, depth - 1)
        if depth > MAX_OPEN_BRACKETS:
            raise _Fault(header.count("\n", 0, bracket.start()), "nested too deeply")


def _check_plain(node: Node, visited: set[int]) -> None:
    """Aliases can grow without bound, and a list or a mapping cannot be a name."""
    if id(node) in visited:
        raise _Fault(node.start_mark.line, "YAML aliases are not supported; write the value out")
    visited.add(id(node))
    if isinstance(node, ScalarNode):
        return
    for child in node.value:
        if isinstance(node, MappingNode):
            name, child = child
            if not isinstance(name, ScalarNode):
                raise _Fault(name.start_mark.line, "a value that starts with { needs quotes")
            _check_plain(name, visited)
        _check_plain(child, visited)


def _collect(reader: YAML, mapping: Node, prefix: str, found: dict[str, Setting]) -> None:
    for name, node in mapping.value:
        key = _normalised(prefix + name.value.strip())
        if isinstance(node, MappingNode) and not key.startswith(TABLES):
            _collect(reader, node, f"{key}.", found)
        elif key in found:
            raise _Fault(name.start_mark.line, f"{key} is set twice")
        else:
            found[key] = Setting(name, node, reader.constructor.construct_document(node))


def _normalised(key: str) -> str:
    key = re.sub(r"^mcp_?servers\b", "mcp", key, flags=re.IGNORECASE)  # As other programs name it.
    for table in TABLES:
        if key.lower().startswith(table):
            return table + key[len(table) :]
    return key.lower().replace("-", "_")


def _located(error: MarkedYAMLError) -> _Fault:
    """A bracket or a quote that is never closed is reported where it opens."""
    mark = error.problem_mark
    if error.context_mark and re.search("flow|quoted|simple key", error.context or ""):
        mark = error.context_mark
    return _Fault(mark.line if mark else 0, error.problem or "not valid YAML")
