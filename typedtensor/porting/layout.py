"""Lines: the marks above them, the comments that must not be lost, and the imports."""

from collections import Counter

import libcst as cst

from typedtensor.porting.files import IMPORTS, File
from typedtensor.porting.syntax import Node, code, imported, walk

MARK = "# port: "


def _comments(node: Node) -> Counter[str]:
    return Counter(each.value for each in walk(node) if isinstance(each, cst.Comment))


def _comment_lines(texts: list[str]) -> list[Node]:
    return [cst.EmptyLine(comment=cst.Comment(each)) for each in texts]


class Lines(cst.CSTTransformer):
    """A pass whose subclass may remove statements. The comments of a line that goes pass to the next."""

    def __init__(self) -> None:
        self._gone: set[Node] = set()

    def finished(self, node: Node, result: Node) -> Node:
        if isinstance(result, cst.SimpleStatementLine):
            lost = (
                list((_comments(node) - _comments(result)).elements())
                if isinstance(node, cst.SimpleStatementLine)
                else []
            )
            if lost:
                result = result.with_changes(leading_lines=[*result.leading_lines, *_comment_lines(lost)])
            self._gone |= set() if result.body else {result := result.with_changes(body=[cst.Pass()])}
        elif isinstance(result, cst.IndentedBlock | cst.Module):
            return self._closed_up(result)
        return result

    def _closed_up(self, block: Node) -> Node:
        body, carried = list[Node](), list[Node]()
        for each in block.body:
            if each in self._gone and (body or each is not block.body[-1] or isinstance(block, cst.Module)):
                own = each.trailing_whitespace.comment
                carried = _merged(carried, [*each.leading_lines, *_comment_lines([own.value] if own else [])])
            else:
                body.append(each.with_changes(leading_lines=_merged(carried, each.leading_lines)) if carried else each)
                carried = []
        kept = carried if any(each.comment for each in carried) else []
        return block.with_changes(body=body, footer=[*kept, *block.footer])


def _merged(above: list[Node], below: list[Node]) -> list[Node]:
    """Two gaps become one."""
    is_gap = below and not below[0].comment and not any(each.comment for each in above)
    return [*below] if is_gap else [*above, *below]


def annotated(file: File, node: Node, result: Node) -> Node:
    """A statement with its marks, after those that must come before it."""
    if marks := file.marks.get(node):
        result = result.with_changes(
            leading_lines=[*result.leading_lines, *_comment_lines([MARK + each for each in marks])]
        )
    before = [cst.SimpleStatementLine([each], result.leading_lines) for each in file.before[node]]
    after = [cst.SimpleStatementLine([each]) for each in file.after[node]]
    lines = [*before, result.with_changes(leading_lines=[]) if before else result, *after]
    return cst.FlattenSentinel(lines) if before or after else result


def is_torch(path: str) -> bool:
    return path.partition(".")[0] == "torch"


class Imports(Lines):
    """Drops the imports of PyTorch that nothing uses any more, and puts ours where the first one was."""

    def __init__(self, file: File, module: cst.Module) -> None:
        super().__init__()
        nodes = list(walk(module))
        imports = [each for each in nodes if isinstance(each, cst.Import | cst.ImportFrom)]
        labels = {getattr(each, "attr", None) or getattr(each, "keyword", None) for each in nodes}
        labels |= {part for each in imports for part in walk(each)}
        self._needed = {each.value for each in nodes if isinstance(each, cst.Name) and each not in labels}
        file.used = {name: local for name, local in file.used.items() if local in self._needed}
        self._needed -= set(file.used.values())
        if any(name in self._needed for each in imports for name, path in imported(each).items() if is_torch(path)):
            file.use("tt")  # It shows that the file has been ported.
        lines = [each for each in module.body if isinstance(each, cst.SimpleStatementLine)]
        at_top = {
            name
            for each in lines
            for part in each.body
            if part in imports
            for name, path in imported(part).items()
            if not is_torch(path)
        }
        self._ours = _import_lines({name: local for name, local in file.used.items() if local not in at_top})
        firsts = (each for each in module.body if any(part in imports and _is_of_torch(part) for part in walk(each)))
        first = next(firsts)
        is_line = isinstance(first, cst.SimpleStatementLine)
        self._place = first if is_line else next(each for each in module.body if not _must_lead(each))

    def on_leave(self, original_node: Node, updated_node: Node) -> Node:
        node = updated_node
        if isinstance(node, cst.Import | cst.ImportFrom) and not isinstance(node.names, cst.ImportStar):
            kept = [each for each in node.names if self._stays(node.with_changes(names=[_bare(each)]))]
            if len(kept) < len(node.names):
                return node.with_changes(names=[*kept[:-1], _bare(kept[-1])]) if kept else cst.RemoveFromParent()
        if original_node is not self._place or not self._ours:
            return self.finished(original_node, node)
        ours = [self._ours[0].with_changes(leading_lines=node.leading_lines), *self._ours[1:]]
        rest = self.finished(original_node.with_changes(leading_lines=[]), node.with_changes(leading_lines=[]))
        return cst.FlattenSentinel([*ours, rest])

    def _stays(self, one: Node) -> bool:
        return all(name in self._needed or not is_torch(path) for name, path in imported(one).items())


def _bare(alias: Node) -> Node:
    return alias.with_changes(comma=cst.MaybeSentinel.DEFAULT)


def _is_of_torch(node: Node) -> bool:
    return any(map(is_torch, imported(node).values())) or bool(
        getattr(node, "module", None) and not node.relative and is_torch(code(node.module))
    )


def _must_lead(statement: Node) -> bool:
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(cst.BaseString()) | cst.ImportFrom(cst.Name("__future__")), *_]):
            return True
    return False


def _import_lines(used: dict[str, str]) -> list[Node]:
    modules, members = list[str](), dict[str, list[str]]()
    for name in sorted(used, key=lambda name: (IMPORTS[name].startswith("typedtensor"), IMPORTS[name])):
        origin, _, own = IMPORTS[name].rpartition(".")
        spelling = own if used[name] == own else f"{own} as {used[name]}"
        (members.setdefault(origin, []) if origin else modules).append(spelling)
    lines = [f"import {each}" for each in modules] + [
        f"from {origin} import {', '.join(own)}" for origin, own in members.items()
    ]
    return [cst.parse_statement(each) for each in sorted(lines, key=lambda line: "typedtensor" in line)]
