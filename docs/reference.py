"""Write ``reference.md`` beside this file, from the docstrings of djoin's public names."""

import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import djoin

INTRODUCTION = """# Reference

These are all of djoin's public names. `make docs` writes this page from their docstrings.
"""


def reference() -> str:
    """Return the page: functions first, then classes, then errors."""
    values = {name: getattr(djoin, name) for name in sorted(djoin.__all__)}
    errors = [name for name, x in values.items() if inspect.isclass(x) and issubclass(x, Exception)]
    functions = [name for name, x in values.items() if not inspect.isclass(x)]
    classes = [name for name in values if name not in (*errors, *functions)]
    groups = {"Functions": functions, "Classes": classes, "Errors": errors}
    parts = [INTRODUCTION]
    for title, names in groups.items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        parts.append(f"**{title}:** {links}\n")
    for title, names in groups.items():
        parts += [f"## {title}\n", *(_entry(name, values[name]) for name in names)]
    return "\n".join(parts)


def _entry(name: str, value: Any) -> str:
    parts = [f"### {name}\n"]
    if inspect.isclass(value) and issubclass(value, Exception):
        parts.append(f"Derives from {' and '.join(f'`{x.__name__}`' for x in value.__bases__)}.\n")
    elif not inspect.isclass(value) or name.endswith("Partitioner"):  # Users make no others.
        call = textwrap.fill(name + _signature(value), 96, subsequent_indent="    ")
        parts.append(f"```text\n{call}\n```\n")
    parts.append(_markdown(inspect.getdoc(value) or ""))
    for member, found in vars(value).items() if inspect.isclass(value) else ():
        if not member.startswith("_") and (inspect.isfunction(found) or type(found) is property):
            call = _signature(found) if inspect.isfunction(found) else ""
            parts.append(f"`{name}.{member}{call}`: {_markdown(inspect.getdoc(found) or '')}")
    return "\n".join(parts)


def _signature(value: Any) -> str:
    """Return the parameters and their defaults. The docstring says what each takes."""
    found = inspect.signature(value).parameters.values()
    plain = [x.replace(annotation=x.empty) for x in found if x.name != "self"]
    return str(inspect.Signature(plain))


def _markdown(docstring: str) -> str:
    """Turn a docstring in numpydoc's form into Markdown."""
    text = re.sub(r"^(\w+)\n-+\n", r"**\1**\n\n", docstring, flags=re.MULTILINE)
    blocks = []
    for block in text.split("\n\n"):
        if block.startswith(">>>"):
            blocks.append(f"```pycon\n{block}\n```")
        else:
            listed = re.sub(r"^(\S.*)\n    ", r"- `\1`: ", block, flags=re.MULTILINE)
            blocks.append(listed.replace("\n    ", "\n  ").replace("``", "`"))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
