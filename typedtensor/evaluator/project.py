"""Analysing the modules of a project."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from typedtensor.evaluator.checking import Evaluator
from typedtensor.evaluator.findings import Analysis, Binding, Finding, Place, Seen, span_of
from typedtensor.evaluator.sources import Finder, Source, contents, digest_of, home_of
from typedtensor.evaluator.state.machine import Report
from typedtensor.evaluator.values.objects import is_known


class Project:
    """Imports are looked for beside the file that is analysed, then in `roots`, then on `sys.path`.

    `unsaved` holds text that lies over the file system.
    """

    def __init__(
        self, roots: Iterable[Path] = (), strict: bool = False, unsaved: dict[Path, str] | None = None
    ) -> None:
        self.roots, self.strict = [Path(each).absolute() for each in roots], strict
        self.unsaved = {} if unsaved is None else unsaved
        self._done: dict[tuple[Path, str | None, bool], tuple[Analysis, list[Report]]] = {}

    def analyse(self, path: Path, module: str | None = None) -> Analysis:
        """A module's findings and shapes, which depend on nothing but the text of `sources`."""
        analysis, _ = self._evaluated(Path(path).absolute(), module)
        sources = dict(analysis.sources)
        findings = [each._replace(is_inherited=self._is_inherited(each, sources)) for each in analysis.findings]
        return analysis._replace(findings=findings, sources=sources)

    def _is_inherited(self, finding: Finding, sources: dict[Path, str]) -> bool:
        for path in dict.fromkeys(place.path for place in finding.trail):
            if path != finding.place.path and "site-packages" not in path.parts:
                other, reports = self._evaluated(path, None)
                sources |= other.sources
                if any(
                    each.code == finding.code and finding.trail[-len(each.places) :] == each.places for each in reports
                ):
                    return True
        return False

    def _evaluated(self, path: Path, module: str | None) -> tuple[Analysis, list[Report]]:
        key = path, module, self.strict
        unsaved = {Path(each).absolute(): text for each, text in self.unsaved.items()}
        if key not in self._done or not _are_current(self._done[key][0].sources, unsaved):
            home, name = home_of(path)
            if module and module != "__main__":
                depth = module.count(".") + (path.stem == "__init__")
                home, name = path.parents[min(depth, len(path.parents) - 1)], module
            finder = Finder([home, *self.roots], unsaved)
            source = finder.read(path, name)
            if source is None:
                raise FileNotFoundError(f"cannot read {path}")
            self._done[key] = (
                analysed(source, finder, self.strict)
                if finder.reaches_us(source)
                else (Analysis([], finder.digests, {}, [], set(), (0, 0), source.error), [])
            )
        return self._done[key]


def _are_current(digests: dict[Path, str], unsaved: dict[Path, str]) -> bool:
    return all(
        ("" if (data := contents(path, unsaved)) is None else digest_of(data)) == digest
        for path, digest in digests.items()
    )


def analysed(source: Source, finder: Finder, is_strict: bool) -> tuple[Analysis, list[Report]]:
    ev = Evaluator(source, finder, is_strict)
    ev.check()
    expressions, bindings = {}, []
    for node in ev.own | ev.called:
        own, called = ev.own.get(node), ev.called.get(node)
        seen = Seen(own, called if own is None or (called and not is_known(own) and is_known(called)) else own)
        if isinstance(node, ast.arg):
            span = span_of(node)
            bindings.append(
                Binding(
                    node.arg, span._replace(end_line=span.line, end_column=span.column + len(node.arg.encode())), seen
                )
            )
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            bindings.append(Binding(node.id if type(node) is ast.Name else ast.unparse(node), span_of(node), seen))
        else:
            expressions[span_of(node)] = seen
    coverage = sum(each.is_known for each in expressions.values()), len(expressions)
    fitting = {
        span_of(node) for node, fits in ev.fitting.items() if fits and isinstance(node, ast.expr | ast.AugAssign)
    }
    findings = sorted(_each_once(ev.reports), key=lambda each: each.place.span)
    bindings.sort(key=lambda each: each.span)
    passed = frozenset(span_of(node) for node in ev.passed if isinstance(node, ast.expr | ast.stmt))
    analysis = Analysis(findings, finder.digests, expressions, bindings, fitting, coverage, source.error, passed)
    return analysis._replace(tree=source.tree), ev.reports


def _each_once(reports: list[Report]) -> Iterator[Finding]:
    """A fault is reported in the innermost function that shows it, and a call that fails gets one report."""
    chains = {(each.code, each.places) for each in reports}
    seen: set[object] = set()
    for code, message, places, annotation in sorted(reports, key=lambda each: each.code == "assumed-equal"):
        if any((code, places[at:]) in chains for at in range(1, len(places))):
            continue
        place, trail = places[0], places[1:]
        keys = {place, (place.function, places[-1], message)}
        if seen.isdisjoint(keys):
            annotation = None if trail else annotation
            yield Finding(annotation or code, message + _where(trail), place, trail, annotation)
        seen |= keys


def _where(trail: tuple[Place, ...]) -> str:
    return f" (at {trail[-1].path.name}:{trail[-1].span.line}, in {trail[-1].function})" if trail else ""
