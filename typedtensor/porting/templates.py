"""Fitting a call to a row of the table, and writing the row's other side with the call's arguments."""

import ast
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import libcst as cst

from typedtensor.porting.files import IMPORTS, File
from typedtensor.porting.kinds import UNKNOWN, Kind, innermost
from typedtensor.porting.names import Row
from typedtensor.porting.syntax import COMPREHENSIONS, Node, can_repeat, code, elements, literal, parenthesised, walk
from typedtensor.porting.table import IGNORED

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "split_size_or_sections": "split_size"}
_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


@dataclass(frozen=True)
class Argument:
    value: Node  # Already ported.
    kind: Kind = UNKNOWN
    written: Node = None  # The `Arg`, for its keyword, its stars and its layout.
    position: int = -1

    @property
    def keyword(self) -> str | None:
        return self.written.keyword.value if self.written and self.written.keyword else None

    @property
    def star(self) -> str:
        return self.written.star if self.written else ""

    @property
    def is_sequence(self) -> bool:
        """A value of unknown kind goes by its name. If that misleads, the op raises."""
        return self.kind.what in ("list", "tuple") or (
            not self.kind and code(self.value).endswith(("shape", "sizes", "dims"))
        )


@dataclass
class Site:
    """A call, or an attribute, with its arguments under the names that a row gives them."""

    file: File
    node: Node
    given: dict[str, Argument] = field(default_factory=dict)
    rest: dict[str, list[Argument]] = field(default_factory=dict)  # What a `*name` took.
    unpacked: list[Argument] = field(default_factory=list)  # Each `**mapping`, and what a `**name` took.
    defaults: dict[str, str] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)  # The parameters that `...` stands for.

    def literal(self, name: str) -> Any:
        return (
            literal(self.given[name].value) if name in self.given else ast.literal_eval(self.defaults.get(name, "None"))
        )

    def sizes(self, name: str) -> list[Node] | None:
        """The ints of a `*name`, if they are written out."""
        given = self.rest[name]
        if len(given) == 1 and (given[0].is_sequence or given[0].star):
            return elements(given[0].value)
        return None if any(each.star for each in given) else [each.value for each in given]

    def name(self, value: Node) -> str:
        """A name by which a template may use `value`."""
        self.given[name := f"part_{len(self.given)}"] = Argument(value)
        return name


class MisfitError(Exception):
    """Why a call does not fit a row."""


@cache
def _signature(parameters: str) -> ast.arguments:
    function: Any = ast.parse(f"def row({parameters}): ...").body[0]
    signature: ast.arguments = function.args
    return signature


def _satisfies(argument: Argument, wanted: ast.expr) -> bool:
    if not isinstance(wanted, ast.Name):
        value, given = ast.literal_eval(wanted), literal(argument.value)
        return bool(given == value or given in ((value, value), (value, value, value)))
    return {
        "any": True,
        "Tensor": argument.kind.is_tensor,
        "tuple": argument.is_sequence,
        "numpy_items": bool(argument.kind.parts) and innermost(argument.kind).what in ("array", "mixed"),
        "single": len(elements(argument.value) or ()) == 1,
        "display": isinstance(argument.value, cst.List | cst.ListComp | cst.Dict | cst.DictComp)
        or argument.kind.what == "dict",
    }.get(wanted.id, wanted.id in (argument.kind.what, argument.kind.name.removeprefix("torch.")))


def fit(row: Row, file: File, node: Node, arguments: list[Argument]) -> Site:
    signature = _signature(row.parameters or "")
    declared, site = [*signature.args, *signature.kwonlyargs], Site(file, node)
    defaults = [*[None] * (len(signature.args) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
    wanted = [each.arg for each in declared]
    if signature.vararg:
        site.rest[signature.vararg.arg] = []
    for at, each in enumerate(arguments):
        each, name = replace(each, position=at), each.keyword
        name = name if name is None or name in wanted else _SYNONYMS.get(name, name)
        if each.star == "**" or (name and name not in wanted and signature.kwarg):
            site.unpacked.append(each)
        elif name in wanted or (name is None and at < len(signature.args) and not each.star):
            site.given[name or wanted[at]] = each
        elif signature.vararg and name in (None, signature.vararg.arg) and at >= len(signature.args):
            site.rest[signature.vararg.arg].append(each)
        elif name not in IGNORED:
            raise MisfitError(f"{name}= has no counterpart" if name else "these arguments have no counterpart")
    if (axes := site.given.get("dim")) and isinstance(axes.value, cst.List):
        site.given["dim"] = replace(axes, value=cst.Tuple(axes.value.elements))
    spelt = {each.value for each in walk(_parsed(row.ours)) if isinstance(each, cst.Name)} if row.words is None else ()
    for parameter, default in zip(declared, defaults, strict=True):
        name, given, text = parameter.arg, site.given.get(parameter.arg), default and ast.unparse(default)
        if given and parameter.annotation and not _satisfies(given, parameter.annotation):
            raise MisfitError(f"it cannot tell what {name} is, or that has no counterpart")
        if text is None and not given and not (site.unpacked and "(..." in row.ours):
            raise MisfitError(f"it needs {name}")
        if text in (None, "..."):
            site.order += [] if name in IGNORED else [name]
        elif row.words or name in spelt:
            site.defaults[name] = str(text)
        elif given and literal(given.value) != ast.literal_eval(str(text)):
            raise MisfitError(f"{name} can only be {text} here")
    if (
        (rest := signature.vararg)
        and rest.annotation
        and not all(_satisfies(each, rest.annotation) for each in site.rest[rest.arg])
    ):
        raise MisfitError(f"it cannot tell what {rest.arg} is")
    if signature.kwarg and "(..." not in row.ours:
        site.unpacked.clear()
    return site


@cache
def _parsed(template: str) -> Node:
    statement: Node = cst.parse_statement(template)
    return statement.body[0]


def items_of(template: str) -> int:
    """How many a template has, if it is a tuple."""
    return len(elements(getattr(_parsed(template), "value", None)) or ()) if template.startswith("(") else 0


def written(site: Site, template: str, item: int | None = None) -> Node:
    """An expression, or a statement if the template is one. `item` picks from a template that is a tuple."""
    statement = _parsed(template)
    tree: Node = statement.value if isinstance(statement, cst.Expr) else statement
    tree = tree if item is None else tree.elements[item].value
    tree = tree.visit(_Defaults(site))
    filler = _Filler(site, tree)
    result = tree.visit(filler)
    if filler.lifted:
        function = cst.Lambda(cst.Parameters([cst.Param(cst.Name(name)) for name in filler.lifted]), result)
        return cst.Call(function, [cst.Arg(value) for value in filler.lifted.values()])
    return result


class _Variables(cst.CSTTransformer):
    """Visits the names that are variables, and not attributes or keywords."""

    def __init__(self, site: Site) -> None:
        self.site, self.labels = site, set[Node]()

    def on_visit(self, node: Node) -> bool:
        if isinstance(node, cst.Attribute | cst.Arg):
            self.labels.add(node.attr if isinstance(node, cst.Attribute) else node.keyword)
        return True

    def leave_Name(self, original_node: Node, updated_node: Node) -> Node:
        return updated_node if original_node in self.labels else self.variable(updated_node)

    def variable(self, name: Node) -> Node:
        return name


class _Defaults(_Variables):
    def variable(self, name: Node) -> Node:
        is_left_out = name.value in self.site.defaults and name.value not in self.site.given
        return cst.parse_expression(self.site.defaults[name.value]) if is_left_out else name

    def leave_Call(self, original_node: Node, updated_node: Node) -> Node:
        """Spells out a `...`."""
        site, args = self.site, updated_node.args
        if not (args and isinstance(args[0].value, cst.Ellipsis)):
            return updated_node
        renamed = {each.value.value: each for each in args[1:] if each.value.value in site.order}
        own = [renamed.get(name) or cst.Arg(cst.Name(name), cst.Name(name)) for name in site.order]
        rest = [cst.Arg(cst.Name(f"{name}_as_given"), star="*") for name in site.rest]
        return updated_node.with_changes(args=[*own, *rest, *(each for each in args[1:] if each not in own)])


class _Filler(_Variables):
    def __init__(self, site: Site, template: Node) -> None:
        super().__init__(site)
        labels = {getattr(each, "attr", None) or getattr(each, "keyword", None) for each in walk(template)}
        self.counts = Counter(
            each.value for each in walk(template) if isinstance(each, cst.Name) and each not in labels
        )
        self.held: dict[str, str] = {}  # The variable that holds each argument which must be computed once.
        self.lifted: dict[str, Node] = {}
        file = site.file
        is_enclosed = file.enclosing(site.node, COMPREHENSIONS) or isinstance(file.scope(site.node), cst.ClassDef)
        self.can_assign = not (is_enclosed or isinstance(template, COMPREHENSIONS))
        self.main = next(
            (each for each in walk(template) if isinstance(each, cst.Call) and self._takes_arguments(each)), None
        )

    def _takes_arguments(self, call: Node) -> bool:
        return any(isinstance(each.value, cst.Name) and each.value.value not in IMPORTS for each in call.args) or bool(
            self.site.unpacked
        )

    def variable(self, name: Node) -> Node:
        site, word = self.site, name.value
        if word in site.rest:
            return _as_tuple(site.rest[word])
        if word not in site.given:
            return site.file.use(word) if word in IMPORTS else cst.Name(site.file.grads) if word == "grads" else name
        value = site.given[word].value
        if isinstance(value, cst.GeneratorExp) or not _stands_alone(value):
            value = parenthesised(value)
        if self.counts[word] == 1 or can_repeat(value):
            return value
        if word in self.held:
            return cst.Name(self.held[word])
        self.held[word] = site.file.fresh("held")
        if self.can_assign:
            return parenthesised(cst.NamedExpr(cst.Name(self.held[word]), value))
        self.lifted[self.held[word]] = value
        return cst.Name(self.held[word])

    def leave_Attribute(self, original_node: Node, updated_node: Node) -> Node:
        """In a chain over several lines, the line break is the dot's."""
        site = self.site
        access = getattr(site.file.ported.get(site.node), "func", None)
        receiver = site.given.get("x")
        is_link = (
            isinstance(access, cst.Attribute) and receiver and updated_node.value is receiver.value is access.value
        )
        return updated_node.with_changes(dot=access.dot) if is_link and access else updated_node

    def leave_Call(self, original_node: Node, updated_node: Node) -> Node:
        site, args, is_dense = self.site, list[tuple[Node, Argument | None]](), True
        for template, filled in zip(original_node.args, updated_node.args, strict=True):
            word = template.value.value if isinstance(template.value, cst.Name) else ""
            given = site.given.get(word)
            if (
                given
                and self.counts[word] == 1
                and not isinstance(given.value, cst.GeneratorExp if template.keyword else ())
            ):
                filled = filled.with_changes(value=given.value)  # In brackets again, it needs none of its own.
            if template.star and (rest := site.rest.get(word.removesuffix("_as_given"))) is not None:
                args += _spread(rest, unwraps=word in site.rest)
            elif not given and (word in site.order or word in IGNORED):
                is_dense = False
            elif template.keyword:
                is_in_place = given and not given.keyword and given.position == len(args)
                is_dense = is_dense and bool(is_in_place)
                args.append(
                    (
                        cst.Arg(filled.value) if is_dense else cst.Arg(filled.value, template.keyword, _equals(given)),
                        given,
                    )
                )
            else:
                args.append((cst.Arg(filled.value, star=filled.star), given))
        if original_node is self.main:
            args += [(each.written.with_changes(value=each.value), each) for each in site.unpacked]
        args.sort(
            key=lambda each: (
                (0, 0) if not each[0].keyword and each[0].star != "**" else (1, each[1].position if each[1] else 99)
            )
        )
        if code(original_node.func) == "partial" and len(args) == 1:
            return args[0][0].value
        call = updated_node.with_changes(args=[arg for arg, _ in args])
        theirs = site.file.ported.get(site.node)
        return _laid_out(call, [each for _, each in args], theirs) if original_node is self.main else call


def _equals(given: Argument | None) -> Node:
    return given.written.equal if given and given.keyword else _TIGHT


def _stands_alone(value: Node) -> bool:
    """Whether it can be read outside the brackets that it was written in."""
    try:
        return "\n" not in (text := code(value)) or bool(ast.parse(text, mode="eval"))
    except SyntaxError:
        return False


def _as_tuple(given: list[Argument]) -> Node:
    if len(given) == 1 and (given[0].is_sequence or given[0].star):
        return given[0].value
    return cst.Tuple([(cst.StarredElement if each.star else cst.Element)(each.value) for each in given])


def _spread(given: list[Argument], unwraps: bool) -> list[tuple[Node, Argument | None]]:
    if unwraps and len(given) == 1 and not given[0].star and (given[0].is_sequence or not given[0].kind):
        items = elements(given[0].value)
        return (
            [(cst.Arg(given[0].value, star="*"), None)] if items is None else [(cst.Arg(each), None) for each in items]
        )
    return [(cst.Arg(each.value, star=each.star), each) for each in given]  # type: ignore[arg-type]


def _laid_out(call: Node, sources: list[Argument | None], theirs: Node) -> Node:
    """Ours, with the line breaks and the comments that their call had between its arguments."""
    if not (isinstance(theirs, cst.Call) and theirs.args and call.args):
        return call
    last, gap = theirs.args[-1], theirs.args[0].comma if len(theirs.args) > 1 else None
    gap = gap if gap and "#" not in code(gap) else cst.MaybeSentinel.DEFAULT
    if (
        isinstance(opening := theirs.whitespace_before_args, cst.ParenthesizedWhitespace)
        and gap is cst.MaybeSentinel.DEFAULT
    ):
        gap = cst.Comma(
            whitespace_after=cst.ParenthesizedWhitespace(indent=opening.indent, last_line=opening.last_line)
        )
    args = []
    for arg, source in zip(call.args[:-1], sources, strict=False):
        own = source.written if source and source.written and source.written is not last else None
        args.append(arg.with_changes(comma=own.comma if own else gap, whitespace_after_arg=cst.SimpleWhitespace("")))
    args.append(call.args[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg))
    return call.with_changes(args=args, whitespace_before_args=opening)
