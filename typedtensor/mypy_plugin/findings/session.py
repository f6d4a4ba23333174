"""The evaluator's side of one run of mypy."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from mypy import nodes
from mypy.errors import CompileError, ErrorInfo
from mypy.options import Options

from typedtensor.evaluator import Analysis, Project
from typedtensor.evaluator.findings import Finding, Place, Span
from typedtensor.evaluator.reports import is_installed, lines_in
from typedtensor.evaluator.settings import SettingsError, load_rules, project_settings, search_path
from typedtensor.evaluator.sources import contents, digest_of
from typedtensor.mypy_plugin.findings.records import Records
from typedtensor.mypy_plugin.findings.verdicts import Verdicts
from typedtensor.mypy_plugin.internals import Analyzer, Log
from typedtensor.mypy_plugin.types.names import is_ours

NO_VERDICTS = Verdicts(Analysis([], {}, {}, [], set(), (0, 0)), [], has_native_columns=False)

_GIVEN: ContextVar["Session | None"] = ContextVar("session", default=None)


class Session:
    def __init__(self, options: Options, is_strict: bool = False, unsaved: Mapping[Path, str] | None = None) -> None:
        try:
            settings = project_settings(options.config_file)
            self._rules = digest_of(b"".join([*load_rules(settings), *_own_source()]))
        except SettingsError as error:
            raise CompileError([str(error)]) from error
        self._options, self._is_strict = options, is_strict or settings.strict_shapes
        self._roots = search_path(Path.cwd(), options.mypy_path)
        self.project = Project(self._roots, self._is_strict, dict(unsaved or {}))
        self.records = Records(options.cache_dir, self.project)
        self._verdicts: dict[str, Verdicts] = {}
        self._log: Log | None = None

    @staticmethod
    def for_plugin(options: Options) -> "Session":
        return _GIVEN.get() or Session(options)

    @contextmanager
    def given_to_plugin(self) -> Iterator[None]:
        """mypy makes a plugin itself, and hands it only its own options."""
        token = _GIVEN.set(self)
        try:
            yield
        finally:
            _GIVEN.reset(token)

    def is_evaluated(self, module: str, path: str) -> bool:
        """Whether a module may have findings. Those of a program that is not in a file come from types alone."""
        file = Path(os.path.abspath(path))
        is_source = file.suffix != ".pyi" and (file in self.project.unsaved or file.is_file())
        return is_source and not is_ours(module) and not is_installed(file)

    def cache_key(self, module: str, path: str) -> str:
        if not self.is_evaluated(module, path):
            return self._rules
        record = self.records.current(Path(os.path.abspath(path)))
        return f"{self._rules} {self._is_strict} {record and record.key} {os.pathsep.join(map(str, self._roots))}"

    def analysis(self, module: str, path: Path) -> Analysis:
        return self.project.analyse(path, None if module == "__main__" else module)

    def verdicts(self, tree: nodes.MypyFile) -> Verdicts:
        return self._verdicts.get(tree.path, NO_VERDICTS)

    def start(self, analyzer: Analyzer) -> None:
        """Analyse the module that mypy is starting on, and report its findings."""
        tree, path = analyzer.tree, Path(os.path.abspath(analyzer.tree.path))
        if not self.is_evaluated(tree.fullname, tree.path):
            return
        analysis = self.analysis(tree.fullname, path)
        self.records.keep(path, analysis)
        data = contents(path, self.project.unsaved) or b""
        lines = lines_in(data) if analysis.syntax_error is None else []
        if analysis.syntax_error and "typedtensor" in {name.partition(".")[0] for name in _imported_by(tree)}:
            # mypy's own parser reads syntax that is newer than the Python that runs it.
            line = analysis.syntax_error.lineno or 1
            message = "Shapes were not followed here, since this Python cannot parse the file; run mypy on a newer one"
            unread = Finding("checker-fault", message, Place(path, Span(line, 0, line, 0), ""))
            analysis, lines = analysis._replace(findings=[unread]), [""] * line
        self._verdicts[tree.path] = Verdicts(analysis, lines, self._options.native_parser)
        self._verdicts[tree.path].report(analyzer.log, tree)
        self.watch(analyzer.log)
        if self._options.fine_grained_incremental:
            analyzer.publish(digest_of(data))
            targets = [tree.fullname, *_functions_in(tree.fullname, tree.defs)]
            for name, other in analyzer.modules.items():
                if other is not tree and Path(os.path.abspath(other.path)) in analysis.sources:
                    analyzer.subscribe(name, targets)

    def watch(self, log: Log) -> None:
        """Have each of mypy's own errors held against the evaluator's verdicts."""
        self._log = log
        log.drop(self._is_false_alarm)

    def _is_false_alarm(self, path: str, error: ErrorInfo) -> bool:
        verdicts = self._verdicts.get(path)
        return bool(verdicts and self._log and verdicts.drops(error, self._log.in_file(path)))


def _own_source() -> list[bytes]:
    """Cached results depend on the checker too."""
    folders = [Path(__file__).parents[2] / package for package in ("shapes", "evaluator", "mypy_plugin")]
    return [
        path.read_bytes() for folder in folders for kind in ("*.py", "*.pyi") for path in sorted(folder.rglob(kind))
    ]


def _imported_by(tree: nodes.MypyFile) -> Iterator[str]:
    for each in tree.imports:
        if isinstance(each, nodes.Import):
            yield from (name for name, _ in each.ids)
        elif isinstance(each, nodes.ImportFrom | nodes.ImportAll):
            yield each.id


def _functions_in(scope: str, statements: list[nodes.Statement]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, nodes.ClassDef):
            yield from _functions_in(f"{scope}.{statement.name}", statement.defs.body)
        elif isinstance(statement, nodes.FuncDef | nodes.Decorator | nodes.OverloadedFuncDef):
            yield f"{scope}.{statement.name}"
