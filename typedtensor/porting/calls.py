"""Porting one call."""

import re
from dataclasses import replace

import libcst as cst

from typedtensor.porting import names, sequences
from typedtensor.porting.files import File
from typedtensor.porting.inference import SHARED
from typedtensor.porting.kinds import OF_FLOATS, STATE, Kind
from typedtensor.porting.names import Row
from typedtensor.porting.promotion import promoted
from typedtensor.porting.special import SPECIAL
from typedtensor.porting.steps import Steps
from typedtensor.porting.syntax import Node, can_repeat, code, elements, index_of, keyword, literal, method_of, walk
from typedtensor.porting.templates import Argument, MisfitError, Site, fit, items_of, written

# A tensor's methods that run here too, and mean something else.
_LOOK_ALIKES = {"split", "sort", "max", "min", "std", "var", "norm", "select"}
# Of those that other objects have too, the ones whose row would be wrong for them.
_ONLY_IF_KNOWN = _LOOK_ALIKES | {"add", "sub", "repeat", "where", "unique", "nonzero", "flip", "clip"}
_ARITHMETIC = {"add", "sub", "mul", "multiply", "div", "divide", "true_divide", "pow"}
# These change no element, so there is nothing to write.
_REBINDS = {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "detach_"}
_DTYPES = {"int": "tt.i64", "float": "tt.f64", "bool": "tt.bool_"}
_CONVERSIONS = {"to", "cpu", "cuda", "float", "half", "double", "bfloat16", "type"}
_OF_NEW_LEAVES = _CONVERSIONS | {"view", "reshape", "unsqueeze"}
_OF_MODULES = {"parameters", "named_parameters", "modules", "children", "train", "eval", "apply", "state_dict"}
_OF_MODULES |= {"load_state_dict", "requires_grad_", *_CONVERSIONS}


def _written_by(node: Node) -> Node:
    """The value that an operator or a method changes in place."""
    if isinstance(node, cst.AugAssign):
        return node.target
    if isinstance(node, cst.AssignTarget) and isinstance(node.target, cst.Subscript):
        return node.target.value
    return node.func.value if (method_of(node) or "").endswith("_") else None


class Calls:
    def __init__(self, file: File) -> None:
        self.file, self.kinds, self.steps = file, file.kinds, Steps(file)
        self.picked: set[Node] = set()  # The calls that give only the item which their parent takes.
        self.writes_state = any(self.kinds[_written_by(each)].name == STATE.name for each in file.nodes)
        self.has_ignored_label = any(
            isinstance(each, cst.Integer) and each.value == "100" and isinstance(file.parents[each], cst.UnaryOperation)
            for each in file.nodes
        )

    def write(self, node: Node, template: str, **values: Node) -> Node:
        return written(Site(self.file, node, {name: Argument(value) for name, value in values.items()}), template)

    def port(self, node: Node, updated: Node) -> Node:
        """What to write for a call. A statement goes to `file.instead`."""
        self.file.ported[node] = updated
        pairs = zip(node.args, updated.args, strict=True)
        arguments = [Argument(new.value, self.kinds[old.value], new) for old, new in pairs]
        callee = self.kinds[node.func]
        try:
            if callee.what == "torch":
                result = self._function(node, callee.name, arguments)
            elif callee.name == "functools.partial" and arguments and arguments[0].kind.what == "torch":
                result = self._through_variable(node, arguments[0].kind.name, arguments)
            elif callee.what == "module":
                result = self._module(node, callee, arguments)
            elif method_of(node) and callee.what != "function":
                result = self._method(node, updated, arguments)
            else:
                result = None
        except MisfitError as error:
            self.file.mark(node, f"{callee.name or method_of(node) or code(node.func)}: {error}")
            return updated
        if isinstance(result, cst.BaseSmallStatement):
            return self._as_statement(node, updated, result)
        return self._own_call(node, updated) if result is None else result

    def _as_statement(self, node: Node, updated: Node, result: Node) -> Node:
        if statement := self.file.statement(node):
            self.file.instead[statement] = [] if isinstance(result, cst.Pass) else [result]
            return updated
        if isinstance(result, cst.Pass):
            return cst.Name("None")
        self.file.mark(node, f"as a statement of its own, this is {' '.join(code(result).split())}")
        return updated

    def _own_call(self, node: Node, updated: Node) -> Node:
        """A call of the file's own, or of a layer's class that a variable holds."""
        if method_of(node) == "forward":
            owner = self.kinds[node.func.value]
            if owner.what == "module":
                return updated.with_changes(func=updated.func.value)
            if not owner or (owner.what == "class" and self.kinds.is_module(owner.node)):
                return updated.with_changes(func=updated.func.with_changes(attr=cst.Name("__call__")))
        is_layer = (
            isinstance(node.func, cst.Name)
            and not self.kinds[node.func]
            and self.kinds.bindings.get(node.func.value) == {""}
        )
        if is_layer and len(node.args) == 1 and keyword(node, "inplace"):
            return updated.with_changes(args=[])
        return updated

    def _function(self, node: Node, name: str, arguments: list[Argument]) -> Node:
        owner, _, last = name.rpartition(".")
        if not isinstance(node.func, cst.Name | cst.Attribute) or self.is_variable(node.func):
            return self._through_variable(node, name, arguments)
        records = next((each for each in arguments if each.keyword == "requires_grad" and owner == "torch"), None)
        arguments = [each for each in arguments if each is not records]
        if rows := [each for each in names.rows(name) if each.parameters is not None]:
            result = self._by_rows(node, rows, self._adjusted(node, name, arguments), {})
        elif owner == "torch" and arguments and (names.rows(f"x.{last}") or names.is_in_place(last)):
            result = self._of_tensor(node, last, arguments[0], arguments[1:])
        else:
            raise MisfitError(f"use {names.advice(name)}" if names.rows(name) else "it has no counterpart")
        if records is None or literal(records.value) is False:
            return result
        # It is no parameter, which a module that held it would train.
        template = "made.trace()" if literal(records.value) is True else "torchlike.requires_grad_(made, wanted)"
        return self.write(node.func, template, made=result, wanted=records.value)

    def is_variable(self, node: Node) -> bool:
        """Whether something of PyTorch's is reached through a variable, whose value has been ported."""
        while isinstance(node, cst.Attribute):
            node = node.value
        return not isinstance(node, cst.Name) or not any(
            each.startswith("torch") for each in self.kinds.bindings.get(node.value, ())
        )

    def _through_variable(self, node: Node, name: str, arguments: list[Argument]) -> Node:
        updated, renamed = self.file.ported[node], names.renamed_keywords(name)
        kept = [each for each in arguments if each.keyword != "inplace"]
        args = [
            a.written.with_changes(keyword=cst.Name(renamed[a.keyword])) if a.keyword in renamed else a.written
            for a in kept
        ]
        if args and kept[-1] is not arguments[-1]:
            args[-1] = args[-1].with_changes(comma=arguments[-1].written.comma)
        return updated.with_changes(args=args)

    def _adjusted(self, node: Node, name: str, arguments: list[Argument]) -> list[Argument]:
        """The arguments, with what PyTorch assumes made plain."""
        first = arguments[0] if arguments else None
        if re.search("cross_entropy$|CrossEntropy|nll_loss|NLL", name) and "binary" not in name:
            if self.has_ignored_label and not keyword(node, "ignore_index"):
                label = cst.parse_expression("-100")
                return [
                    *arguments,
                    Argument(
                        label,
                        written=cst.Arg(
                            label,
                            cst.Name("ignore_index"),
                            cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace("")),
                        ),
                    ),
                ]
        elif name in ("nn.LayerNorm", "nn.RMSNorm") and first and first.is_sequence:
            if len(widths := getattr(first.value, "elements", [])) != 1:
                raise MisfitError("it works along the last axis only, and takes that width")
            return [replace(first, value=widths[0].value), *arguments[1:]]
        elif name.startswith("nn.BatchNorm"):
            given = [each for at, each in enumerate(arguments) if (each.keyword or at) in ("momentum", 2)]
            if given and literal(given[0].value) is None:
                self.file.mark(node, "momentum=None averaged all batches alike, and has no counterpart; give a number")
        elif name == "torch.save" and first and first.kind.what == "module":
            self.file.mark(node, "a checkpoint holds no code; save the module's state_dict()")
        elif name.endswith("autocast"):
            self.file.mark(node, 'this now runs in full precision; tt.matmul_precision("bf16") narrows the products')
        elif name == "torch.set_grad_enabled" and self.file.statement(node):
            self.file.mark(node, "there is no such switch; put what follows under `with tt.no_grad():`")
        elif name == "torch.load" and not any(kind.name == "torch.save" for kind in self.kinds.kinds.values()):
            self.file.mark(
                node, "this reads safetensors; save the old checkpoint once with safetensors.torch.save_model"
            )
        elif name.startswith("nn.init.") and first and method_of(first.value) == "detach":
            return [replace(first, value=first.value.func.value), *arguments[1:]]
        return arguments

    def _as_dtype(self, node: Node, argument: Argument) -> Argument:
        """PyTorch takes Python's own types for dtypes."""
        spelling = code(argument.value) if argument.keyword == "dtype" else ""
        if spelling not in _DTYPES:
            return argument
        return replace(argument, value=self.write(node.func, _DTYPES[spelling]), kind=Kind("dtype"))

    def _by_rows(self, node: Node, rows: list[Row], arguments: list[Argument], receiver: dict[str, Argument]) -> Node:
        error = MisfitError("it has no counterpart")
        arguments = [self._as_dtype(node, each) for each in arguments]
        for row in rows:
            try:
                site = fit(row, self.file, node, arguments)
            except MisfitError as misfit:
                error = MisfitError(f"use {row.words}") if row.words and row.name not in SPECIAL else misfit
                continue
            site.given |= receiver
            if row.words and row.name not in SPECIAL:
                raise MisfitError(f"use {row.words}")
            self._unpack_keywords(site, row)
            return self._filled(site, SPECIAL[row.name](site) if row.words else row.ours)
        raise error

    def _unpack_keywords(self, site: Site, row: Row) -> None:
        """A `**mapping` may hold a keyword that has another name here."""
        renamed = {
            theirs: ours for theirs, ours in names.renamed_keywords(row.name).items() if theirs not in site.given
        }
        for at, each in enumerate(site.unpacked):
            if renamed and each.star and not each.kind.keys:
                template = f"{{{renamed!r}.get(key, key): value for key, value in mapping.items()}}".replace("'", '"')
                site.unpacked[at] = replace(each, value=self.write(site.node.func, template, mapping=each.value))

    def _filled(self, site: Site, template: str) -> Node:
        item = self._item_taken(site.node)
        if item is None or item >= items_of(template):
            return written(site, template)
        self.picked.add(site.node)
        return written(site, template, item)

    def _item_taken(self, node: Node) -> int | None:
        """The one item of a call's result that is used."""
        match parent := self.file.parents[node]:
            case cst.Attribute():
                return {"values": 0, "indices": 1}.get(parent.attr.value)
            case cst.Subscript() if index := index_of(parent):
                return {"0": 0, "1": 1}.get(code(index))
            case cst.Assign(targets=[cst.AssignTarget(target)]) if len(pair := elements(target) or []) == 2:
                return {(False, True): 0, (True, False): 1}.get((code(pair[0]) == "_", code(pair[1]) == "_"))
        return None

    def _module(self, node: Node, module: Kind, arguments: list[Argument]) -> Node:
        if module.name in sequences.LAYERS:
            return self._filled(*sequences.layer_call(self.file, node, module, arguments))
        made = module.node
        if module.name == "nn.Sequential" and isinstance(made, cst.Call) and made.args:
            made = made.args[0].value
        if isinstance(made, cst.Call) and node.args and self._is_in_place_layer(made):
            return self._changed_in_place(node, node.args[0].value, self.file.ported[node], is_quiet=True)
        return None

    def _is_in_place_layer(self, made: Node) -> bool:
        given = keyword(made, "inplace") or (
            made.args[-1].value if made.args and "LU" in self.kinds[made.func].name else None
        )
        return given is not None and literal(given) is True

    def _method(self, node: Node, updated: Node, arguments: list[Argument]) -> Node:
        name, owner = node.func.attr.value, self.kinds[node.func.value]
        receiver = Argument(updated.func.value, owner)
        if template := self.steps.templates.get(node):
            if name == "zero_grad":
                return self.write(node, template)
            call = self._by_rows(node, names.rows("x.backward"), arguments, {"x": receiver})
            return self.write(node.func, template.format("call"), call=call)
        if self.steps.is_scaler(node.func.value):
            return self._by_rows(node, names.rows(f"scaler.{name}"), arguments, {})
        if name == "step" and self.steps.is_optimizer(node.func.value):
            if arguments:
                raise MisfitError("it takes the gradients, and no closure")
            return self.write(node, "optimizer.step(grads)", optimizer=receiver.value)
        if name == "numel" and owner.what == "list":
            return self.write(node, "math.prod(shape)", shape=receiver.value)
        if owner.what == "loss" and name in _CONVERSIONS:
            return receiver.value
        if owner.name in ("nn.ModuleList", "nn.ModuleDict"):
            return self._container(node, name, receiver, arguments)
        if owner.what == "module" or (not owner and not names.rows(f"x.{name}")):
            return self._of_module(node, name, receiver, arguments)
        if owner.is_tensor:
            return self._of_tensor(node, name, receiver, arguments)
        return None if owner else self._of_unknown(node, name, receiver, arguments)

    def _of_module(self, node: Node, name: str, module: Argument, arguments: list[Argument]) -> Node:
        if name in _CONVERSIONS:
            return self._by_rows(node, names.rows(f"x.{name}"), arguments, {"x": module})
        if name == "state_dict" and self.writes_state and not self.steps.is_optimizer(node.func.value):
            return self.write(node, "torchlike.state_dict(module)", module=module.value)
        rows = [] if name == "forward" else names.rows(f"module.{name}")
        if not rows or rows[0].parameters is None or (not module.kind and name in ("apply", "parameters", "buffers")):
            return None
        return self._by_rows(node, rows, arguments, {"module": module})

    def _container(self, node: Node, name: str, held: Argument, arguments: list[Argument]) -> Node:
        """A list or a dict now, or a module of the file's own that derived from one."""
        if held.kind.what == "module":
            if name in ("items", "keys", "values"):
                return self.write(node, f"dict(module.named_children()).{name}()", module=held.value)
        elif name in _OF_MODULES:
            whole = self.write(
                node.func,
                "nn.Sequential(*held)" if held.kind.what == "list" else "nn.Sequential(held)",
                held=held.value,
            )
            ported = self._of_module(node, name, Argument(whole, Kind("module")), arguments)
            updated = self.file.ported[node]
            return ported or updated.with_changes(func=updated.func.with_changes(value=whole))
        return self._of_module(node, name, held, arguments)

    def _of_unknown(self, node: Node, name: str, receiver: Argument, arguments: list[Argument]) -> Node:
        """A method that tensors share with other objects, of something that may be either."""
        if name not in SHARED or any(each.kind.what == "str" for each in arguments if name != "to"):
            return None
        if name not in _ONLY_IF_KNOWN:
            try:
                return self._of_tensor(node, name, receiver, arguments)
            except MisfitError:
                if name in ("to", "requires_grad_"):
                    raise
                return None
        is_plain = (not arguments and name not in ("std", "var")) or any(
            each.keyword not in (None, "descending", "p") for each in arguments
        )
        if name in _LOOK_ALIKES and not is_plain:
            advice = names.rows(f"x.{name}")[-1]
            raise MisfitError(f"it cannot tell whether this is a tensor; if so, use {advice.words or advice.ours}")
        return None

    def _of_tensor(self, node: Node, name: str, x: Argument, arguments: list[Argument]) -> Node:
        is_in_place = names.is_in_place(name)
        rows = [each for each in names.rows(f"x.{name[:-1] if is_in_place else name}") if each.parameters is not None]
        if x.kind.is_whole and name in OF_FLOATS:
            x = replace(x, value=self.write(node.func, "x.astype(tt.f32)", x=x.value))
        if arguments and name.removesuffix("_") in _ARITHMETIC:
            sides = promoted(self.file, node.func, "div" in name, x, arguments[0])
            x, arguments = replace(x, value=sides[0]), [replace(arguments[0], value=sides[1]), *arguments[1:]]
        if name in ("normal_", "uniform_") and method_of(x.value) == "detach":
            x = replace(x, value=x.value.func.value)
        if name in _OF_NEW_LEAVES and method_of(x.value) == "trace" and isinstance(x.value.func.value, cst.Call):
            # PyTorch goes back through such a step again and again. Here it is freed, so the leaf comes after it.
            made = self._by_rows(node, rows, arguments, {"x": replace(x, value=x.value.func.value)})
            return self.write(node.func, "made.trace()", made=made)
        result = self._by_rows(node, rows, arguments, {"x": x})
        if self.file.is_written_into(node):
            if name == "flip" or (name == "contiguous" and method_of(x.value) in ("transpose", "permute")):
                result = self.write(node.func, "x.clone()", x=result)  # PyTorch's was a copy, and ours is a view.
            elif name == "numpy" and self._is_seen(node.func.value):
                self.file.mark(node, "numpy() gives a copy, so a write to it no longer reaches the tensor")
        if not is_in_place and not (rows[0].ours.startswith("x[...] = ")):
            return result
        target = node.func.value if self.kinds[node.func].what != "torch" else node.args[0].value
        if name in _REBINDS and self.file.statement(node) and can_repeat(target):
            if self.kinds[target].is_shared:
                self.file.mark(node, f"this changed {code(target)} in place, and now binds it to a new tensor")
            return self.write(node.func, "x = value", x=self.file.ported[target], value=result)
        return self._changed_in_place(node, target, result)

    def _is_seen(self, tensor: Node) -> bool:
        """Whether the program may read a tensor again."""
        while method_of(tensor) in ("detach", "cpu"):
            tensor = tensor.func.value
        return self.file.is_read_after(tensor) if isinstance(tensor, cst.Name) else isinstance(tensor, cst.Attribute)

    def _changed_in_place(self, node: Node, target: Node, result: Node, is_quiet: bool = False) -> Node:
        """`result` is the new value, or an assignment of it. Of a chain of such calls, the last one writes."""
        file, parent = self.file, self.file.parents[node]
        while (link := method_of(target)) and link.endswith("_") and not link.startswith("_"):
            target = target.func.value
        is_data = isinstance(target, cst.Attribute) and target.attr.value == "data"
        target = target.value if is_data else target
        value = result.value if isinstance(result, cst.Assign) else result
        if file.statement(node) and (can_repeat(target) or isinstance(result, cst.Assign)):
            value = self.detached(node, value) if is_data and not self.kinds[target].is_parameter else value
            return self.write(node.func, "x[...] = value", x=file.ported[target], value=value)
        if isinstance(result, cst.Assign):
            whole: Node = result.targets[0].target
            value = self.write(node.func, "x.at[...].set(value)", x=whole.value, value=value)
        is_link = isinstance(parent, cst.Attribute) and parent.attr.value.endswith("_")
        if isinstance(target, cst.Name):
            is_seen = file.is_read_after(target) or (self.kinds[target].is_shared and not is_quiet)
        else:
            is_seen = isinstance(target, cst.Attribute | cst.Subscript) and can_repeat(target) and not is_quiet
        if (is_seen or file.statement(node)) and not is_link:
            file.mark(node, f"this changed {' '.join(code(target).split())} in place, and now gives a new tensor")
        return value

    def detached(self, node: Node, value: Node) -> Node:
        """`.data` hid a write from the tape."""
        is_constant = not any(isinstance(each, cst.Name) for each in walk(value))
        is_number = isinstance(node, cst.Call) and method_of(node) == "fill_"
        return (
            value
            if is_constant or is_number or method_of(value) == "detach"
            else self.write(node, "value.detach()", value=value)
        )

    def in_place_function(self, node: Node, result: Node) -> Node:
        """`F.relu(x, inplace=True)` and its like."""
        if self.kinds[node.func].name.startswith("F.") and node.args and self._is_in_place_layer(node):
            ported = self._changed_in_place(node, node.args[0].value, result, is_quiet=True)
            return self._as_statement(node, result, ported) if isinstance(ported, cst.BaseSmallStatement) else ported
        return result
