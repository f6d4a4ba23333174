"""The pass over a file that ports each expression and statement, and writes the marks."""

import re

import libcst as cst

from typedtensor.porting import aliases, members, names, sequences, settings
from typedtensor.porting.calls import Calls
from typedtensor.porting.files import File
from typedtensor.porting.kinds import PAIR, Kind, numbers_in
from typedtensor.porting.layout import Lines, annotated
from typedtensor.porting.promotion import promoted
from typedtensor.porting.special import SPECIAL
from typedtensor.porting.syntax import Node, can_repeat, code, index_of, keyword, literal, method_of, walk
from typedtensor.porting.templates import Argument, Site, written

_ARITHMETIC = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide, cst.Power, cst.Modulo, cst.FloorDivide)
_HINTS_FOR_JIT = {
    f"torch.jit.{name}" for name in ("script", "script_method", "ignore", "unused", "export", "interface")
} | {"torch.fx.wrap"}
# Other packages' models and functions of tensors. Their datasets need no mark, since a loader converts the items.
_BUILT_ON_PYTORCH = re.compile(
    r"torchvision\.(models|ops|utils)\.[a-z]\w+|timm\.create_model"
    r"|transformers\.(\w+Model|\w+For[A-Z]\w+|Trainer)[\w.]*"
    r"|(pytorch_lightning|lightning|accelerate|torchmetrics|torch_geometric|diffusers|torchsummary|torchinfo)\.[\w.]+"
)
_LISTS_NOW = re.compile("(named_)?(parameters|modules|children)")
_HOOKS = {"_load_from_state_dict", "_save_to_state_dict", "_apply"}


def _is_device_and_dtype(node: Node) -> bool:
    """Whether it is the dict that passes both on to layers."""
    if not (isinstance(node, cst.Dict) and len(node.elements) == 2):
        return False
    names_by_key = {literal(each.key): each.value for each in node.elements if isinstance(each, cst.DictElement)}
    return all(isinstance(names_by_key.get(key), cst.Name) for key in ("device", "dtype"))


class Rewriter(Lines):
    def __init__(self, file: File) -> None:
        super().__init__()
        self.file, self.kinds, self.calls = file, file.kinds, Calls(file)
        self.write = self.calls.write
        targets = (each for each in file.nodes if isinstance(each, cst.Attribute) and each not in file.kinds.kinds)
        self._set_attributes = {each.attr.value for each in targets}
        sequences.mark_layers_never_called(file)
        members.mark_plain_containers(file)
        settings.mark_settings(file)

    def on_visit(self, node: Node) -> bool:
        if isinstance(node, cst.ImportFrom) and isinstance(node.names, cst.ImportStar) and "torch" in code(node):
            self.file.mark(node, "what a star imports is not ported; import it by name, and port the original again")
        return not isinstance(node, cst.Import | cst.ImportFrom)

    def on_leave(self, original_node: Node, updated_node: Node) -> Node:
        node, file = original_node, self.file
        port = getattr(self, f"_{type(node).__name__.lower()}", None)
        result = port(node, updated_node) if port else updated_node
        if isinstance(node, cst.BaseExpression):
            if result is not updated_node and node.lpar:
                result = result.with_changes(lpar=node.lpar, rpar=node.rpar)
            file.ported[node] = result
        elif isinstance(node, cst.BaseSmallStatement):
            ported, line = file.instead.get(node, [result]), file.parents[node]
            if isinstance(line, cst.SimpleStatementLine) and node is line.body[-1]:
                file.after[line] = file.after.pop(node, [])
            ported += file.after[node]
            return cst.FlattenSentinel(ported) if ported else cst.RemoveFromParent()
        elif isinstance(node, cst.BaseStatement):
            return annotated(file, node, self.finished(node, result))
        return self.finished(node, result)

    def _name(self, node: Node, updated: Node) -> Node:
        return self._reference(node, updated) or updated

    def _reference(self, node: Node, updated: Node) -> Node:
        """One of PyTorch's names that is not called."""
        kind, parent = self.kinds[node], self.file.parents[node]
        is_part = getattr(parent, "func", None) is node or (isinstance(parent, cst.Attribute) and kind.what == "torch")
        if kind.what not in ("torch", "dtype") or not kind.name or is_part or self.calls.is_variable(node):
            return None
        if (
            self._is_asked_about(node)
            or kind.name in _HINTS_FOR_JIT
            or kind.name.startswith(("torch.jit._overload", "torch.backends."))
        ):
            return None
        if kind.name == "torch.Tensor" and code(node) == "Tensor":
            return self.file.use("Tensor")
        rows, last = names.rows(kind.name), kind.name.rpartition(".")[2]
        if plain := [each for each in rows if each.parameters is None and not each.words]:
            return self.write(node, plain[0].ours)
        if rows and (alike := re.match(r"([\w.]+)\(\.\.\.", rows[0].ours)):
            return self.write(node, alike[1])
        if last in ("relu", "gelu", "silu", "sigmoid", "tanh", "exp", "sin", "cos", "abs", "softplus"):
            return self.write(node, f"tt.Tensor.{last}")
        self.file.mark(node, f"{kind.name}: " + (f"use {names.advice(kind.name)}" if rows else "it has no counterpart"))
        return None

    def _is_asked_about(self, node: Node) -> bool:
        """Whether it is the first argument of a `hasattr` that asks PyTorch for something in the table."""
        call = self.file.enclosing(node, cst.Call)
        if not (self.kinds[node].what == "torch" and call and code(call.func) == "hasattr" and len(call.args) == 2):
            return False
        return bool(names.rows(f"{self.kinds[node].name}.{literal(call.args[1].value)}"))

    def _simplestring(self, node: Node, updated: Node) -> Node:
        if self.file.enclosing(node, cst.Annotation) and "torch.Tensor" in node.value:
            return updated.with_changes(value=node.value.replace("torch.Tensor", f"{self.file.use('tt').value}.Tensor"))
        return updated

    def _attribute(self, node: Node, updated: Node) -> Node:
        owner, name, parent = self.kinds[node.value], node.attr.value, self.file.parents[node]
        if owner.what == "torch":
            return self._reference(node, updated) or updated
        if node.value in self.calls.picked:
            return updated.value
        if getattr(parent, "func", None) is node and name not in owner.keys:
            return updated
        if owner.name == "nn.ModuleDict" and owner.what == "dict":
            return self.write(node, f'held["{name}"]', held=updated.value)
        if owner.name == PAIR.name and name in ("values", "indices"):
            return self.write(node, f"pair[{int(name == 'indices')}]", pair=updated.value)
        if (isinstance(parent, cst.AssignTarget) and name != "data") or (
            name == "data" and isinstance(parent, cst.AssignTarget | cst.AugAssign) and parent.target is node
        ):
            return updated
        if self.calls.steps.is_grad(node):
            return self.write(node, "grads[x]", x=updated.value)
        if name == "type" and (owner.what == "str" or code(node.value).endswith("device")):
            return self.write(node, 'device.partition(":")[0]', device=updated.value)
        if name == "param_groups" and not isinstance(parent, cst.For | cst.Subscript):
            self.file.mark(node, f"param_groups: use {names.advice('optimizer.param_groups')}")
        is_converted = isinstance(parent, cst.Attribute) and parent.attr.value in ("cpu", "numpy", "clone", "item")
        is_tensor = owner.is_tensor or (not owner and (name != "data" or is_converted))
        is_layer = owner.what == "module" and not (owner.node in self.kinds.bases and name in self._set_attributes)
        for row in names.rows(f"x.{name}") if is_tensor else names.rows(f"module.{name}") if is_layer else ():
            if row.parameters is None and not row.words:
                return self.write(node, row.ours, x=updated.value, module=updated.value)
        return updated

    def _call(self, node: Node, updated: Node) -> Node:
        if self.kinds[node.func].name in _HINTS_FOR_JIT and isinstance(self.file.parents[node], cst.Decorator):
            return updated
        if self._is_asked_about(node.args[0].value if node.args else node):
            return cst.Name("True")
        self._mark_if_built_on_pytorch(node.func)
        if code(node.func) == "next" and node.args and _LISTS_NOW.fullmatch(method_of(node.args[0].value) or ""):
            first = updated.args[0].with_changes(value=self.write(node.func, "iter(x)", x=updated.args[0].value))
            return updated.with_changes(args=[first, *updated.args[1:]])
        if code(node.func) == "dict" and keyword(node, "params") and all(each.keyword for each in node.args):
            entries = {each.keyword.value: each.value for each in updated.args}
            return self._group(node, updated, entries) if len(entries) > 1 else updated
        if code(node.func) == "range":
            pairs = zip(node.args, updated.args, strict=True)
            return updated.with_changes(args=[self._as_int(old.value, new) for old, new in pairs])
        return self.calls.in_place_function(node, self.calls.port(node, updated))

    def _as_int(self, value: Node, holder: Node) -> Node:
        """A tensor of one element is an int to PyTorch."""
        is_tensor = self.kinds[value].is_tensor
        return holder.with_changes(value=self.write(value, "int(x)", x=holder.value)) if is_tensor else holder

    def _mark_if_built_on_pytorch(self, node: Node) -> None:
        root, dot, rest = code(node).partition(".")
        for path in sorted(f"{each}{dot}{rest}" for each in self.kinds.bindings.get(root, ()) if each):
            if _BUILT_ON_PYTORCH.fullmatch(path):
                self.file.mark(node, f"{path} works on PyTorch's tensors; port it too, or see tt.to_torch")

    def _subscript(self, node: Node, updated: Node) -> Node:
        if node.value in self.calls.picked:
            return updated.value
        if (
            self.file.enclosing(node, cst.Annotation)
            and self.kinds[getattr(node.slice[-1].slice, "value", None)].name == "nn.Module"
        ):
            # PyTorch declares that a module takes any arguments and has any attribute. Ours declares neither.
            head = code(node.value).rpartition(".")[2]
            if head in ("type", "Type"):
                return self.write(node, "typing.Callable[..., typing.Any]")
            if head == "Callable":
                return updated.deep_replace(updated.slice[-1].slice.value, self.write(node, "typing.Any"))
        match node.value:
            case cst.Subscript(value=cst.Attribute(attr=cst.Name("param_groups"))) if (
                literal(index_of(node) or node) == "lr"
            ):
                return self.write(node, "optimizer.lr", optimizer=updated.value.value.value)
            case cst.Attribute(attr=cst.Name("param_groups")) if (
                literal(index_of(self.file.parents[node]) or node) != "lr"
            ):
                self.file.mark(node, f"param_groups: use {names.advice('optimizer.param_groups')}")
        return updated

    def _index(self, node: Node, updated: Node) -> Node:
        holder = self.kinds[self.file.parents[self.file.parents[node]].value]
        return self._as_int(node.value, updated) if holder.what in ("list", "tuple", "str") else updated

    def _slice(self, node: Node, updated: Node) -> Node:
        bounds = [name for name in ("lower", "upper") if self.kinds[getattr(node, name)].is_tensor]
        return updated.with_changes(**{name: self.write(node, "int(x)", x=getattr(updated, name)) for name in bounds})

    def _operands(self, node: Node, divides: bool, *pairs: tuple[Node, Node]) -> list[Node]:
        return promoted(self.file, node, divides, *(Argument(new, self.kinds[old]) for old, new in pairs))

    def _binaryoperation(self, node: Node, updated: Node) -> Node:
        if not isinstance(node.operator, _ARITHMETIC):
            return updated
        divides = isinstance(node.operator, cst.Divide)
        left, right = self._operands(node, divides, (node.left, updated.left), (node.right, updated.right))
        return updated.with_changes(left=left, right=right)

    def _comparison(self, node: Node, updated: Node) -> Node:
        (old, *others), new = node.comparisons, updated.comparisons[0]
        if isinstance(old.operator, cst.Is | cst.IsNot) and self.calls.steps.is_grad(node.left):
            template = "x not in grads" if isinstance(old.operator, cst.Is) else "x in grads"
            return self.write(node, template, x=self.file.ported[node.left.value])
        if isinstance(old.operator, cst.Is | cst.IsNot) and self.kinds[old.comparator].what == "dtype":
            equality = cst.Equal() if isinstance(old.operator, cst.Is) else cst.NotEqual()  # A tensor's is NumPy's.
            return updated.with_changes(comparisons=[new.with_changes(operator=equality), *updated.comparisons[1:]])
        if others or isinstance(old.operator, cst.Is | cst.IsNot | cst.In | cst.NotIn):
            return updated
        sides = [self.kinds[each] for each in (node.left, old.comparator)]
        dtypes = {numbers_in(each) for each in sides}
        if not ("float" in dtypes or ("bool" in dtypes and len(dtypes) > 1) or any(each.is_column for each in sides)):
            return updated
        left, right = self._operands(node, False, (node.left, updated.left), (old.comparator, new.comparator))
        return updated.with_changes(left=left, comparisons=[new.with_changes(comparator=right)])

    def _dict(self, node: Node, updated: Node) -> Node:
        entries = {literal(each.key): each for each in updated.elements if isinstance(each, cst.DictElement)}
        if len(entries) != len(node.elements):
            return updated
        cls = self.file.enclosing(node, cst.ClassDef)
        if entries.keys() == {"inplace"} and cls and self.kinds.is_module(cls):
            return updated.with_changes(elements=[])
        if _is_device_and_dtype(node):
            defaults = {"device": 'given or "cpu"', "dtype": "given or tt.f32"}  # PyTorch's layers take None for these.
            kept = [
                each.with_changes(value=self.write(node, defaults[key], given=each.value))
                for key, each in entries.items()
            ]
            return updated.with_changes(elements=kept)
        has_parameters = "params" in entries and (len(entries) > 1 or self.kinds[node].item.item.is_parameter)
        return (
            self._group(node, updated, {key: each.value for key, each in entries.items()})
            if has_parameters
            else updated
        )

    def _group(self, node: Node, updated: Node, entries: dict[str, Node]) -> Node:
        """An optimiser's group of parameters."""
        if not entries.keys() <= {"params", "lr", "weight_decay"}:
            if entries.keys() & {"lr", "weight_decay", "momentum", "betas"}:
                self.file.mark(node, "use optim.Group, which has only its own lr_scale and weight_decay")
            return updated
        is_one = any(
            self.kinds[each].is_tensor and self.file.ported.get(each) is entries["params"] for each in walk(node)
        )
        template = ("optim.Group([params]" if is_one else "optim.Group(params") + ", weight_decay=weight_decay" * (
            "weight_decay" in entries
        )
        if "lr" in entries:
            call = self.file.enclosing(self.file.parents[node], cst.Call)
            if not (call and self.kinds[call].what == "optimizer"):
                self.file.mark(node, "use optim.Group, whose lr_scale multiplies the optimiser's lr")
                return updated
            positional = [each.value for each in call.args[1:2] if not each.keyword]
            default = "1e-2" if self.kinds[call].name == "optim.RMSprop" else "1e-3"
            entries["base"] = keyword(call, "lr") or (positional[0] if positional else cst.Float(default))
            template += ", lr_scale=lr / base"
        return self.write(node, f"{template})", **entries)

    def _assign(self, node: Node, updated: Node) -> Node:
        if template := self.calls.steps.templates.get(node):
            return self._replace(node, self.write(node, template))
        old, new = node.targets[0].target, updated.targets[0].target
        owner = self.kinds[getattr(old, "value", None)] if isinstance(old, cst.Attribute) else Kind("other")
        if owner.what == "torch" and owner.name.startswith("torch.backends."):
            return self._replace(node, cst.Pass())
        is_of_layers = isinstance(node.value, cst.Call) and self.kinds[node.value.func].name == "nn.ModuleDict"
        is_declarable = isinstance(old, cst.Name) or bool(re.fullmatch(r"self\.\w+", code(old)))
        # To mypy, a dict of unlike things holds objects.
        if len(node.targets) == 1 and is_declarable and (is_of_layers or _is_device_and_dtype(node.value)):
            return cst.AnnAssign(new, cst.Annotation(self.write(node, "dict[str, typing.Any]")), updated.value)
        if node.value in self.calls.picked:
            target = next(each.value for each in new.elements if code(each.value) != "_")
            return updated.with_changes(targets=[updated.targets[0].with_changes(target=target)])
        cls = self.file.enclosing(node, cst.ClassDef)
        if owner.node is cls and owner.name == "nn.Sequential" and self.kinds[node.value].what == "module":
            template = f'module.append(value, "{old.attr.value}")'
            return cst.Expr(self.write(node, template, module=new.value, value=updated.value))
        if owner.node is cls and owner.what == "module" and cls and members.is_unregistered(self.file, node):
            return updated.with_changes(value=self.write(node, "nn.buffer(x, persistent=False)", x=updated.value))
        if isinstance(old, cst.Subscript) and can_repeat(new.value):
            into, value = self.kinds[old.value], self.kinds[node.value]
            if into.is_tensor and value.is_tensor and into.dtype and value.dtype not in (None, into.dtype):
                return updated.with_changes(value=self.write(node, "y.astype(x.dtype)", x=new.value, y=updated.value))
        if not (owner.is_tensor or not owner):
            return updated
        if old.attr.value == "data" and owner.is_tensor:
            return self.write(node, "x[...] = value", x=new.value, value=self.calls.detached(node, updated.value))
        if old.attr.value == "requires_grad":
            given = {"x": Argument(new.value, owner), "requires_grad": Argument(updated.value)}
            site = Site(self.file, node, given)
            return cst.Expr(written(site, SPECIAL["x.requires_grad_"](site)))
        if old.attr.value == "grad":
            self.file.mark(node, "a gradient cannot be set; write into it, or step with other gradients")
        return updated

    def _expr(self, node: Node, updated: Node) -> Node:
        template = self.calls.steps.templates.get(node)
        return self._replace(node, self.write(node, template)) if template else updated

    def _replace(self, node: Node, statement: Node) -> Node:
        self.file.instead[node] = [] if isinstance(statement, cst.Pass) else [statement]
        return statement

    def _augassign(self, node: Node, updated: Node) -> Node:
        """Here `x += y` binds `x` anew, unless it is a parameter. That differs if another name has the tensor."""
        kind, target = self.kinds[node.target], updated.target
        _, value = self._operands(node, False, (node.target, target), (node.value, updated.value))
        if isinstance(target, cst.Attribute) and target.attr.value == "data" and kind.is_tensor:
            value = self.calls.detached(node, value) if self.kinds[node.value].is_tensor else value
            return updated.with_changes(target=self.write(node, "x.detach()[...]", x=target.value), value=value)
        is_element = isinstance(node.target, cst.Subscript) and self.kinds[node.target.value].what not in (
            "list",
            "dict",
        )
        is_step = any(self.calls.steps.is_grad(each) and each.value.deep_equals(node.target) for each in walk(node))
        if (kind.is_shared or is_step) and not kind.is_parameter and not is_element:
            target = self.write(node, "x[...]", x=target)
        elif aliases.may_write_through(self.file, node):
            name = " ".join(code(node.target).split())
            self.file.mark(node, f"if {name} is a tensor, this changed it in place; to keep that, write {name}[...]")
        return updated.with_changes(target=target, value=value)

    def _for(self, node: Node, updated: Node) -> Node:
        if not (isinstance(node.iter, cst.Attribute) and node.iter.attr.value == "param_groups"):
            return updated
        match [each for each in walk(node.body) if isinstance(each, cst.BaseSmallStatement)]:
            case [cst.Assign(targets=[cst.AssignTarget(target)]) | cst.AugAssign(target) as only] if literal(
                index_of(target) or target
            ) == "lr" and code(node.target) not in re.findall(r"\w+", code(only.value)):
                rate = self.write(node, "optimizer.lr", optimizer=updated.iter.value)
                statement = only.with_changes(value=self.file.ported[only.value]).deep_replace(target, rate)
                return cst.SimpleStatementLine([statement], updated.leading_lines)
        self.file.mark(node, f"param_groups: use {names.advice('optimizer.param_groups')}")
        return updated

    def _decorator_name(self, decorator: Node) -> str:
        return self.kinds[getattr(decorator.decorator, "func", decorator.decorator)].name

    def _functiondef(self, node: Node, updated: Node) -> Node:
        used = [self._decorator_name(each) for each in node.decorators]
        if any(each.startswith("torch.jit._overload") for each in used):
            return cst.SimpleStatementLine([], updated.leading_lines)
        kept = [each for each, name in zip(updated.decorators, used, strict=True) if name not in _HINTS_FOR_JIT]
        cls = self.file.scope(node)
        if cls in self.kinds.bases and self.kinds.is_module(cls):
            if node.name.value == "forward" and self.kinds.member(cls, "__call__"):
                self.file.mark(node, "forward is __call__ here, and this class has both")
            elif node.name.value == "forward":
                updated = updated.with_changes(name=cst.Name("__call__"))
            elif node.name.value in _HOOKS:
                self.file.mark(node, f"{node.name.value} is never called here")
        return updated.with_changes(decorators=kept)

    def _classdef(self, node: Node, updated: Node) -> Node:
        bases = []
        for old, new in zip(node.bases, updated.bases, strict=True):
            name = self.kinds[old.value].name
            self._mark_if_built_on_pytorch(old.value)
            if name == "nn.ModuleList":
                self.file.mark(
                    node, "this was a ModuleList, and is now a Sequential, which takes its layers one by one"
                )
            if name in ("nn.ModuleList", "nn.ModuleDict"):
                new = new.with_changes(
                    value=self.write(node, "nn.Module" if name == "nn.ModuleDict" else "nn.Sequential")
                )
            bases += [] if name in ("torch.utils.data.Dataset", "torch.utils.data.IterableDataset") else [new]
        if bases or node.keywords:
            return updated.with_changes(bases=bases)
        return (
            updated.with_changes(bases=[], lpar=cst.MaybeSentinel.DEFAULT, rpar=cst.MaybeSentinel.DEFAULT)
            if node.bases
            else updated
        )
