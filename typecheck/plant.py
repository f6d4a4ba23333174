"""Plant size bugs in the programs under models/, and count those that the checker reports.

A bug is one size that is doubled, off by one, or swapped for another of the program's. It counts only if the program
then raises `ShapeError`. Each is tried as it is written, and with every shape annotation stripped.

    python typecheck/plant.py [--misses]
"""

import argparse
import ast
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import typedtensor as tt
from typedtensor.evaluator import Analysis, Project

MODELS = sorted(Path(__file__).with_name("models").glob("*.py"))


class Bug(NamedTuple):
    kind: str
    text: str
    description: str


class _Stripping(ast.NodeTransformer):
    """Cuts each annotation that holds a shape or a dim down to `Tensor`, the layer's class or `int`."""

    def __init__(self, tree: ast.Module) -> None:
        assignments = [each for each in tree.body if isinstance(each, ast.Assign | ast.AnnAssign) and each.value]
        values = {ast.unparse(getattr(each, "targets", [0])[0] or each.target): each.value for each in assignments}
        texts = {name: ast.unparse(value) for name, value in values.items()}
        self._tensors = {"Tensor", "tt.Tensor", *(name for name, text in texts.items() if "Tensor[" in text[:10])}
        self._dims = {name for name, text in texts.items() if text.startswith("TypeVar(") and "Dim" in text}
        self._generic = {
            each.name for each in tree.body if isinstance(each, ast.ClassDef) and "Generic[" in _bases(each)
        }

    def _plain(self, annotation: ast.expr) -> ast.expr:
        head = ast.unparse(annotation.value if isinstance(annotation, ast.Subscript) else annotation)
        if head in self._tensors or head in self._dims:
            return ast.parse("int" if head in self._dims else "tt.Tensor", mode="eval").body
        if isinstance(annotation, ast.Subscript) and (head.startswith("nn.") or head in self._generic):
            return annotation.value
        for field, value in ast.iter_fields(annotation):
            if isinstance(value, ast.expr | list):
                setattr(
                    annotation, field, [*map(self._plain, value)] if isinstance(value, list) else self._plain(value)
                )
        return annotation

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, self._plain(getattr(node, field)))
        return super().generic_visit(node)


def _bases(definition: ast.ClassDef) -> str:
    return " ".join(map(ast.unparse, definition.bases))


def stripped(text: str) -> str:
    tree = ast.parse(text)
    return ast.unparse(_Stripping(tree).visit(tree)) + "\n"


def _sizes(tree: ast.Module) -> Iterator[ast.expr]:
    """Each use, within a call, of a config's field or of a parameter that is an `int`."""
    annotated = [node for node in ast.walk(tree) if isinstance(node, ast.AnnAssign | ast.arg) and node.annotation]
    ints = [node for node in annotated if node.annotation and ast.unparse(node.annotation) == "int"]
    fields = {ast.unparse(node.target) for node in ints if isinstance(node, ast.AnnAssign)}
    parameters = {node.arg for node in ints if isinstance(node, ast.arg)}
    inside = dict.fromkeys(node for call in ast.walk(tree) if isinstance(call, ast.Call) for node in ast.walk(call))
    for node in inside:
        is_field = isinstance(node, ast.Attribute) and node.attr in fields and ast.unparse(node.value).endswith("cfg")
        if isinstance(node, ast.expr) and (is_field or (isinstance(node, ast.Name) and node.id in parameters)):
            yield node


def _raises_shape_error(text: str) -> bool:
    try:
        with tt.use_kernels("numpy"):
            exec(compile(text, "planted", "exec"), {"__name__": "__main__"})
    except tt.ShapeError:
        return True
    except (NameError, IndexError, AssertionError):  # The other size is not in scope, or something else stops it.
        pass
    return False


def planted(path: Path) -> list[Bug]:
    text, chooser = path.read_text(encoding="utf-8"), random.Random(path.name)
    assert not _raises_shape_error(text)
    sizes = list(_sizes(ast.parse(text)))
    spellings = sorted(set(map(ast.unparse, sizes)))
    bugs: list[Bug] = []
    for size in chooser.sample(sizes, len(sizes)):
        old, lines = ast.unparse(size), text.splitlines()
        others = [each for each in spellings if each != old and each.rpartition(".")[0] == old.rpartition(".")[0]]
        changes = {"doubled": f"(2 * {old})", "off by one": f"({old} + 1)", "swapped": chooser.choice(others or [old])}
        kind, new = chooser.choice(list(changes.items()))
        line = lines[size.lineno - 1]
        lines[size.lineno - 1] = line[: size.col_offset] + new + line[size.end_col_offset :]
        if _raises_shape_error(changed := "\n".join(lines)):
            bugs.append(Bug(kind, changed, f"{path.name}:{size.lineno}: {lines[size.lineno - 1].strip()}"))
    return bugs


def analysis_of(text: str, is_strict: bool = False) -> Analysis:
    path = MODELS[0].with_name("planted.py")
    return Project(strict=is_strict, unsaved={path: text}).analyse(path)


def is_caught(text: str) -> bool:
    return any(finding.code != "checker-fault" for finding in analysis_of(text).findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--misses", action="store_true", help="list the bugs that are missed")
    lists_misses = parser.parse_args().misses
    bugs = {bug: (is_caught(bug.text), is_caught(stripped(bug.text))) for path in MODELS for bug in planted(path)}
    missed = [bug.description for bug, caught in bugs.items() if lists_misses and not all(caught)]
    print(*missed, f"{'':12}{'planted':>9}{'caught':>9}{'stripped':>9}", sep="\n")
    for kind in (*sorted({bug.kind for bug in bugs}), "all"):
        rows = [(1, *caught) for bug, caught in bugs.items() if kind in (bug.kind, "all")]
        print(f"{kind:12}" + "".join(f"{sum(column):9}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
