"""Checking a module: its top level, and then each of its functions alone."""

import ast
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from typedtensor.evaluator.annotations.making import Maker
from typedtensor.evaluator.intent import Intent
from typedtensor.evaluator.language import calls, classes, expressions, modules, statements
from typedtensor.evaluator.sources import Finder, Source
from typedtensor.evaluator.state.machine import Machine, Raised
from typedtensor.evaluator.syntax import is_stub, parameters_of
from typedtensor.evaluator.tryouts import makes_model, try_out
from typedtensor.evaluator.unsettling import unsettle_object, unsettle_scope
from typedtensor.evaluator.values.objects import Class, Function, Instance, Opaque, Scope, Value, is_known
from typedtensor.evaluator.values.symbols import Birth

import_module("typedtensor.shapes.rules")
import_module("typedtensor.evaluator.library")

_FRAMES = 12_000  # Each call that is followed takes some tens of Python's.


class Evaluator(Machine):
    def __init__(self, source: Source, finder: Finder, is_strict: bool) -> None:
        super().__init__(source, finder, is_strict)
        self.evaluate, self.call = partial(expressions.evaluate, self), partial(calls.call, self)
        self.execute, self.finish_call = partial(statements.execute, self), partial(statements.finish_call, self)
        self.make_up = partial(classes.make_up, self)
        self.scope, self.node = Scope(Birth(0), source, None, "<module>"), source.tree
        self.intent = Intent()
        self.factories: list[Function] = []
        self.waiting: list[tuple[ast.AST, Callable[[], None]]] = []

    def check(self) -> None:
        scope = self.modules[self.source.name] = self.scope
        scope.cells["__name__"] = "__main__"
        with _room_to_run():
            self._guarded(self._top_level)
            self._check_inside(scope, self.source.tree)
            called = dict(self.called)  # Shapes are shown as callers give them, and not as defaults would.
            for function in [each for each in self.factories if not (each.defaults and each in self.followed)]:
                self.trial(partial(self._guarded, partial(try_out, self, function)))
            self.called = called
        for node, report in self.waiting:
            if not is_known(self.called.get(node)):  # A caller's values may show what the function alone does not.
                report()

    def _top_level(self) -> None:
        """A script's closing `main()` would do just what checking `main` alone does, so one stands for both."""
        body = self.source.tree.body
        last: Any = body[-1] if body else None
        last = last.body[-1] if isinstance(last, ast.If) and "__main__" in ast.unparse(last.test) else last
        is_bare_call = (
            isinstance(last, ast.Expr)
            and isinstance(last.value, ast.Call)
            and ast.unparse(last.value)[:-2].isidentifier()
        )
        defined = (
            each
            for each in body
            if is_bare_call and isinstance(each, ast.FunctionDef) and each.name == last.value.func.id
        )
        main = next((each for each in defined if not (each.decorator_list or parameters_of(each))), None)
        self.skipped = last if main else None
        modules.run_top_level(self, self.source)
        if main in self.functions:
            function, others, self.functions = self.functions.pop(main), self.functions, {}
            self.trial(partial(self._guarded, partial(self._check_function, function)))
            self.functions = others

    def _guarded(self, run: Callable[[], object]) -> None:
        """A fault of ours costs the user the check of one function."""
        outer, self.intent, self.memo = self.intent, Intent(), {}
        self.steps = self.last_op = 0
        try:
            run()
        except RecursionError:  # The source is nested past any use.
            self.stack.clear()
        except Raised:
            raise
        except Exception as error:
            self.stack.clear()
            self.report_fault(error)
        finally:
            self.intent.finish()
            self.waiting += self.losses.values()
            self.intent, self.losses = outer, {}

    def _check_inside(self, scope: Scope, node: ast.AST) -> None:
        """Check the functions that have been defined, as they may be called once `scope` has run to its end."""
        functions, self.functions = list(self.functions.values()), {}
        if not functions:
            return
        unsettle_scope(self, scope, node)
        methods: dict[Class, list[Function]] = {}
        for function in functions:
            is_method = function.owner and function.kind == "function" and parameters_of(function.node)
            if (
                function.owner
                and is_method
                and function.node.name not in ("__init__", "__new__", "__init_subclass__", "__post_init__")
            ):
                methods.setdefault(function.owner, []).append(function)
            else:
                self.trial(partial(self._guarded, partial(self._check_function, function)))
        for cls, members in methods.items():
            self.trial(partial(self._guarded, partial(self._check_methods, cls, members)))

    def _check_methods(self, cls: Class, methods: list[Function]) -> None:
        """All on one object, which is in any state that its methods can leave it in."""
        chosen = set(self.chosen)
        instance = self.make_up(Maker(self, {}, True), cls, (), "self", Opaque(self.birth(), "self", is_input=True))
        unsettle_object(self, instance)
        outer, self.constructed = self.constructed, self.time
        for method in methods:
            self.trial(partial(self._guarded, partial(self._check_function, method, instance)))
        self.chosen, self.constructed = chosen, outer

    def _check_function(self, function: Function, receiver: Value = None) -> None:
        owner, node, chosen = function.owner, function.node, set(self.chosen)
        names = [each.arg for each in parameters_of(node)]
        if owner and receiver is None and function.kind != "staticmethod" and names:
            receiver = self._first_argument(function, owner)
        scope = calls.new_scope(self, function, receiver)
        self.scope, self.node = scope, node
        scope.cells.update(
            classes.made_up_arguments(self, function, Maker(self, scope.variables, True), "", int(receiver is not None))
        )
        for parameter in parameters_of(node)[receiver is not None :]:
            unsettle_object(self, scope.cells[parameter.arg], is_argument=True)
            expressions.record(self, parameter, scope.cells[parameter.arg])
        if receiver is not None:
            scope.cells[names[0]] = receiver
            calls.keep_variables(self, function, receiver, scope)
        try:
            if not is_stub(node):
                if makes_model(function, receiver, calls.run_body(self, function, scope)):
                    self.factories.append(function)
                self._check_inside(scope, node)
        finally:
            self.chosen, self.functions = chosen, {}

    def _first_argument(self, function: Function, owner: Class) -> Value:
        name = function.node.name
        if name == "__init__":
            instance = classes.new_instance(self, owner)
        elif name == "__post_init__":
            instance = classes.made_up_record(
                self, Maker(self, {}, True), owner, Opaque(self.birth(), "self", is_input=True)
            )
        else:
            return owner if not owner.subclasses else Opaque(self.birth(), "cls")
        if type(instance) is Instance:
            instance.is_generic = True
        return instance


@contextmanager
def _room_to_run() -> Iterator[None]:
    """The collector of cycles would take a third of the time, and find nothing until the end."""
    limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    gc.disable()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()
