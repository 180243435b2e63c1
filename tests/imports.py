#!/usr/bin/env python3
"""Fails if source files of the workspace import each other in a circle: tests/imports.py [TREE].

A file imports another if it names something that the other defines, by `use` or by a path. A
re-export is followed to the definition, and is no import itself. Unit tests do not count.

Files are judged twice. First each counts alone. Then each module counts as one with all the files
below it, and is compared with its siblings. Cargo itself refuses a circle between crates.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Name = tuple[str, ...]
"""A path as Rust writes it, split at `::`. A module's name begins below the crate."""

Graph = dict[Name, set[Name]]

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
UNIT_TESTS = re.compile(
    r"#\[cfg\(test\)\]\s*(?:pub\S*\s+)?mod \w+\s*(?:;|\{.*?^\})", re.DOTALL | re.MULTILINE
)
USE = re.compile(r"\b(pub(?:\([^)]*\))?\s+)?use\s+([^;<]+);")
DECLARATION = re.compile(r"\bmod\s+(\w+)\s*;")
PATH = re.compile(r"(?<![:\w])\w+(?:::\w+)+")


@dataclass
class Module:
    file: Path
    exports: dict[str, Name] = field(default_factory=dict)
    """The paths that it re-exports, by the name that it gives them."""
    mentions: list[Name] = field(default_factory=list)


def expand(tree: str) -> Iterator[tuple[str, Name]]:
    """The paths in the tree of a `use`, each with the name that it brings into scope."""
    stack: list[list[str]] = [[]]
    path: list[str] = []
    alias = None
    tokens = iter([*re.findall(r"\w+|[{},*]", tree), ","])
    for token in tokens:
        if token == "as":
            alias = next(tokens)
        elif token == "{":
            stack.append(stack[-1] + path)
            path = []
        elif token in ",}":
            if path:
                whole = stack[-1] + ([] if path == ["self"] else path)
                yield alias or whole[-1], tuple(whole)
            if token == "}":
                stack.pop()
            path = []
            alias = None
        else:
            path.append(token)


def read_modules(file: Path, name: Name = ()) -> dict[Name, Module]:
    """The module in `file`, and all that it declares."""
    code = UNIT_TESTS.sub("", COMMENT_OR_LITERAL.sub(" ", file.read_text()))
    body = USE.sub("", code)
    module = Module(file, mentions=[tuple(path.split("::")) for path in PATH.findall(body)])
    for visibility, tree in USE.findall(code):
        for alias, path in expand(tree):
            module.exports[alias] = path
            if not visibility or re.search(rf"\b{re.escape(alias)}\b", body):
                module.mentions.append(path)
    modules = {name: module}
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for child in DECLARATION.findall(code):
        flat = folder / f"{child}.rs"
        modules |= read_modules(
            flat if flat.exists() else folder / child / "mod.rs", (*name, child)
        )
    return modules


def resolve(modules: dict[Name, Module], start: Name, path: Name) -> Name | None:
    """The module that defines what `path` names in `start`, or None if another crate does."""
    here = start
    for index, part in enumerate(path):
        exported = modules[here].exports.get(part)
        if part == "crate":
            here = ()
        elif part == "super":
            here = here[:-1]
        elif (*here, part) in modules:
            here = (*here, part)
        elif exported and exported[0] != part:
            return resolve(modules, here, exported + path[index + 1 :])
        elif part != "self":
            return here if index > 0 and not exported else None
    return here


def imports(modules: dict[Name, Module]) -> Graph:
    graph: Graph = defaultdict(set)
    for name, module in modules.items():
        for path in module.mentions:
            target = resolve(modules, name, path)
            if target is not None and target != name:
                graph[name].add(target)
    return graph


def between_siblings(graph: Graph) -> Graph:
    """Lifts each import to the two modules that contain its ends and have one parent."""
    lifted: Graph = defaultdict(set)
    for source, targets in graph.items():
        for target in targets:
            differing = [at for at, (a, b) in enumerate(zip(source, target)) if a != b]
            if differing:
                lifted[source[: differing[0] + 1]].add(target[: differing[0] + 1])
    return lifted


def reachable(graph: Graph, start: Name) -> set[Name]:
    found: set[Name] = set()
    pending = [start]
    while pending:
        new = graph.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def circles(graph: Graph) -> set[frozenset[Name]]:
    """The largest groups in which every member leads to every other."""
    reach = {name: reachable(graph, name) for name in graph}
    groups = (frozenset(it for it in reach[name] if name in reach.get(it, ())) for name in graph)
    return {group for group in groups if group}


def main() -> int:
    tree = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent
    members = re.search(r"members = \[(.*?)\]", (tree / "Cargo.toml").read_text(), re.DOTALL)
    assert members, "the workspace lists its members"
    count = 0
    for member in re.findall(r'"(.*?)"', members[1]):
        library = tree / member / "src/lib.rs"
        by_file = imports(read_modules(library if library.exists() else library.with_stem("main")))
        reported: set[frozenset[Name]] = set()
        for kind, graph in [("files", by_file), ("modules", between_siblings(by_file))]:
            for circle in sorted(circles(graph) - reported, key=sorted):
                reported.add(circle)
                count += 1
                print(f"error: in {member}, these {kind} import each other in a circle:")
                for name in sorted(circle):
                    targets = ", ".join(
                        "::".join(it) or "crate" for it in sorted(graph[name] & circle)
                    )
                    print(f"  {'::'.join(name) or 'crate'} imports {targets}")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
