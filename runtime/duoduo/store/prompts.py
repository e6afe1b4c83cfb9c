"""Prompts are files in the kernel, read when they are needed."""

from string import Template

from duoduo.home import Home, defaults
from duoduo.store import files


def prompt(home: Home, name: str, /, **values: object) -> str:
    """`kernel/prompts/NAME.md`, with its `$placeholders` filled in as plain text."""
    path = f"prompts/{name}.md"
    text = files.read(f"{home.kernel}/{path}") or files.read(f"{defaults()}/kernel/{path}")
    return Template(text.strip()).safe_substitute(values)
