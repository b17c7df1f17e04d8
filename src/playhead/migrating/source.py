"""A Python file that is edited at the positions of its nodes, and keeps all its other bytes."""

import ast
import codecs
import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from playhead.tape_files.locations import replace_file

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
_Import = ast.Import | ast.ImportFrom


class SourceFile:
    def __init__(self, file: str) -> None:
        self.file = file
        data = Path(file).read_bytes()
        self._encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self._newline = "\r\n" if b"\r\n" in data else "\n"
        self._needed: dict[str, str] = {}
        # Columns count the bytes of UTF-8, whatever the file's encoding.
        self._parse(data.decode(self._encoding).encode())

    def _parse(self, text: bytes) -> None:
        self._text, self.tree = text, ast.parse(text.decode(), self.file)
        self._starts = [0, *accumulate(map(len, text.splitlines(keepends=True)))]
        self._edits: list[tuple[int, int, bytes]] = []
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """Innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scope_name(self, node: ast.AST) -> str:
        names = [each.name for each in self.around(node) if isinstance(each, Definition)]
        return ".".join(reversed(names))

    def text_of(self, node: ast.expr) -> str:
        start, end = self._span(node)
        return self._text[start:end].decode()

    def replace(self, node: ast.expr, text: str) -> None:
        self._edits.append((*self._span(node), text.encode()))

    def function_at(self, line: int) -> Function | None:
        functions = (node for node in self.parents if isinstance(node, Function))
        return next((each for each in functions if first_line(each) == line), None)

    def decorate(self, function: Function, text: str) -> None:
        at = self._starts[function.lineno - 1]
        indent = self._text[at : at + function.col_offset]
        # With the line's first byte, so that imports which are added here come before it.
        line = indent + f"@{text}{self._newline}".encode()
        self._edits.append((at, at + 1, line + self._text[at : at + 1]))

    def remove_lines(self, node: ast.expr | ast.stmt) -> None:
        self._edits.append((self._starts[node.lineno - 1], self._starts[node.end_lineno or 0], b""))

    def remove_element(self, node: ast.expr) -> None:
        """From a list or a tuple, with its comma."""
        start, end = self._span(node)
        comma = re.compile(rb"(\s*,\s*)?").match(self._text, end)
        self._edits.append((start, comma.end() if comma else end, b""))

    def need(self, name: str, statement: str) -> None:
        """The statement is added unless the module imports that name already."""
        if name not in {_bound(alias) for each in self._imports() for alias in each.names}:
            self._needed[name] = statement

    def save(self) -> bool:
        """False if nothing has changed."""
        if not self._edits:
            return False
        names_before = self._names()
        self._add_imports()
        self._apply()
        unused = names_before - self._names()
        for each in self._imports():
            module = getattr(each, "module", None) or each.names[0].name
            is_recorder = module.partition(".")[0] in ("vcr", "cassetter")
            is_alone = b";" not in self._text[self._starts[each.lineno - 1] :].partition(b"\n")[0]
            if is_recorder and is_alone and unused.issuperset(map(_bound, each.names)):
                self.remove_lines(each)
        self._apply()
        replace_file(Path(self.file), [codecs.encode(self._text.decode(), self._encoding)])
        return True

    def _add_imports(self) -> None:
        """After the module's docstring and its first imports."""
        at = 0
        for number, each in enumerate(self.tree.body):
            is_docstring = not number and ast.get_docstring(self.tree) is not None
            if not (is_docstring or isinstance(each, _Import)):
                at = at or self._starts[first_line(each) - 1]
                break
            at = self._starts[each.end_lineno or 0]
        lines = "".join(statement + self._newline for statement in sorted(self._needed.values()))
        self._edits.append((at, at, lines.encode()))

    def _apply(self) -> None:
        text = self._text
        for start, end, new in sorted(self._edits, reverse=True):
            text = text[:start] + new + text[end:]
        self._parse(text)

    def _imports(self) -> list[_Import]:
        return [each for each in self.tree.body if isinstance(each, _Import)]

    def _names(self) -> set[str]:
        return {node.id for node in self.parents if isinstance(node, ast.Name)}

    def _span(self, node: ast.expr) -> tuple[int, int]:
        end = self._starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return self._starts[node.lineno - 1] + node.col_offset, end


def first_line(statement: ast.stmt) -> int:
    decorators = statement.decorator_list if isinstance(statement, Definition) else []
    return decorators[0].lineno if decorators else statement.lineno


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
