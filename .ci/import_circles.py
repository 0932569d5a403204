#!/usr/bin/env python3
"""Fails if source files of one crate import each other in a circle.

A name counts as imported from the file that defines it, whatever re-exports lead there.
"""
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Lua calls these files' functions from C, and they must find their VM again.
ALLOWED_THROUGH = {"adapters/lua/src/vm.rs"}

NOT_CODE = re.compile(r'//[^\n]*|r#*"[^"]*"#*|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.S)
TESTS = re.compile(r"^#\[cfg\((?:all\()?test\b[^\n]*\nmod \w+ \{.*", re.M | re.S)
USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")
DEFINITION = re.compile(r"\b(?:struct|enum|union|trait|type|fn|const|static|macro_rules!) (\w+)")
PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def flatten(tree: str, prefix: tuple[str, ...] = ()) -> list[tuple[str, tuple[str, ...]]]:
    """Each name that a `use` tree brings in, with its path."""
    head, brace, rest = tree.partition("{")
    words, _, alias = head.strip().partition(" as ")
    path = prefix + tuple(word for word in words.split("::") if word)
    if not brace:
        path = path[:-1] if len(path) > 1 and path[-1] == "self" else path
        return [(alias or path[-1], path)] if words else []
    parts, depth = [""], 0
    for character in rest.rstrip()[:-1]:
        depth += (character == "{") - (character == "}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [item for part in parts for item in flatten(part, path)]


class Module:
    def __init__(self, file: Path, parent: "Module | None") -> None:
        self.file, self.parent = file, parent
        self.root: Module = parent.root if parent else self
        code = NOT_CODE.sub("", TESTS.sub("", file.read_text()))
        self.uses = [(bool(public), *item) for public, tree in USE.findall(code) for item in flatten(tree)]
        self.body = USE.sub("", code)
        self.defined = set(DEFINITION.findall(self.body))
        self.children = {}
        for name in re.findall(r"\bmod (\w+);", code):
            for child in (file.with_name(f"{name}.rs"), file.parent / name / "mod.rs"):
                if child.exists() and name != "tests":
                    self.children[name] = Module(child, self)

    def all(self) -> list["Module"]:
        return [self] + [module for child in self.children.values() for module in child.all()]

    def find(self, path: tuple[str, ...], seen: frozenset = frozenset()) -> set["Module"]:
        """The modules that define the item at `path`: one for each platform."""
        if not path or (self, path[0]) in seen:
            return set()
        seen |= {(self, path[0])}
        name, rest = path[0], path[1:]
        inner = {"crate": self.root, "super": self.parent, "self": self, **self.children}.get(name)
        found = inner.find(rest, seen) if inner else set()
        for _, alias, source in self.uses:
            if alias == name:
                found |= self.find(source + rest, seen)
            elif alias == "*" and not inner and name not in self.defined:
                found |= self.find(source[:-1] + path, seen)
        return found or ({self} if name in self.defined else set())

    def imports(self) -> set["Module"]:
        words = set(re.findall(r"\w+", self.body))
        paths = [path for public, alias, path in self.uses if not public or alias in words]
        paths += [tuple(path.split("::")) for path in PATH.findall(self.body)]
        return {module for path in paths for module in self.find(path)} - {self}


def circles(root: Path) -> list[list[str]]:
    modules = [m for m in Module(root, None).all() if str(m.file.relative_to(ROOT)) not in ALLOWED_THROUGH]
    edges = {module: module.imports() & set(modules) for module in modules}
    reached = {module: set(targets) for module, targets in edges.items()}
    for middle in modules:
        for targets in reached.values():
            if middle in targets:
                targets |= reached[middle]
    groups = {frozenset(other for other in reached[module] if module in reached[other]) for module in modules}
    name = lambda module: str(module.file.relative_to(root.parent))
    describe = lambda module, group: f"  {name(module)} imports {', '.join(sorted(map(name, edges[module] & group)))}"
    return [sorted(describe(module, group) for module in group) for group in groups if group]


patterns = [f"{folder}src/{name}.rs" for folder in ("", "*/", "adapters/*/") for name in ("lib", "main", "command/main")]
has_circle = False
for root in sorted(file for pattern in patterns for file in ROOT.glob(pattern)):
    for circle in circles(root):
        has_circle = True
        print(f"A circle in {root.parent.relative_to(ROOT)}:", *circle, sep="\n")
sys.exit(has_circle)
