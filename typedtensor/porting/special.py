"""The calls whose spelling here depends on their arguments. Each gives a template, as the table's right side is."""

from collections import Counter
from collections.abc import Callable
from keyword import iskeyword

import libcst as cst

from typedtensor.porting.syntax import code, elements, literal
from typedtensor.porting.templates import MisfitError, Site

SPECIAL: dict[str, Callable[[Site], str]] = {}


def _writes(*names: str) -> Callable[[Callable[[Site], str]], None]:
    return lambda function: SPECIAL.update(dict.fromkeys(names, function))


@_writes("x.expand")
def _expand(site: Site) -> str:
    sizes = site.sizes("size")
    if sizes is None:
        return "x.broadcast_to(size)"
    parts = [f"x.shape[{at}]" if literal(each) == -1 else site.name(each) for at, each in enumerate(sizes, -len(sizes))]
    return f"x.broadcast_to(({', '.join(parts)}{',' * (len(parts) == 1)}))"


@_writes("x.repeat", "x.tile")
def _repeat(site: Site) -> str:
    counts = site.sizes("repeats")
    if counts is None:
        raise MisfitError("its counts are not written out; use x.tile(n, axis) for each axis")
    rank, wanted = site.given["x"].kind.rank, len(counts)
    new_axes = f"x[(None,) * ({wanted} - x.ndim)]" if rank is None else "x" + ".unsqueeze(0)" * (wanted - rank)
    first = -wanted if code(site.node.func).endswith("tile") else 0  # It may be given fewer counts than there are axes.
    tiles = [f".tile({site.name(each)}, {axis})" for axis, each in enumerate(counts, first) if literal(each) != 1]
    return new_axes + ("".join(tiles) or ".clone()")


@_writes("x.split")
def _split(site: Site) -> str:
    match site.file.parents[site.node]:
        case cst.Assign(targets=[cst.AssignTarget(target=target)]) if parts := elements(target):
            return f"x.split(sizes=(split_size,) * {len(parts)}, axis=dim)"
    sizes = "[min(split_size, x.shape[dim] - start) for start in range(0, x.shape[dim], split_size)]"
    return f"x.split(sizes={sizes}, axis=dim)"


@_writes("x.chunk")
def _chunk(site: Site) -> str:
    """Features that are unpacked into names, as in `q, k, v`, stay a `split`, whose shapes the checker follows."""
    match site.file.parents[site.node]:
        case cst.Assign(targets=[cst.AssignTarget(target=target)]) if elements(target) and site.literal("dim") != 0:
            return "x.split(chunks, axis=dim)"
    return "torchlike.chunk(x, chunks, dim=dim)" if "dim" in site.given else "torchlike.chunk(x, chunks)"


@_writes("x.roll")
def _roll(site: Site) -> str:
    shifts, dims = (elements(site.given[name].value) for name in ("shifts", "dims"))
    if shifts is None or dims is None:
        return "x.roll(shifts, dims)"
    return "x" + "".join(f".roll({site.name(by)}, {site.name(axis)})" for by, axis in zip(shifts, dims, strict=False))


@_writes("F.pad")
def _pad(site: Site) -> str:
    widths = elements(site.given["pad"].value)
    modes = {
        "constant": "value=value",
        "reflect": 'mode="reflect"',
        "replicate": 'mode="edge"',
        "circular": 'mode="wrap"',
    }
    cuts = any(isinstance(each, cst.UnaryOperation) for each in widths or ())
    if widths is None or cuts or site.literal("mode") not in modes:
        return "torchlike.pad(input, pad, mode, value=value)"
    text = "input"
    for at, pair in enumerate(zip(widths[::2], widths[1::2], strict=False), 1):
        if list(map(literal, pair)) != [0, 0]:
            text += f".pad({-at}, {site.name(pair[0])}, {site.name(pair[1])}, {modes[site.literal('mode')]})"
    return text


@_writes("torch.einsum")
def _einsum(site: Site) -> str:
    pattern = site.literal("equation")
    if not isinstance(pattern, str):
        return 'tt.einsum(equation.replace(" ", ""), *operands)'
    ours = pattern.replace(" ", "")  # With spaces, our indices are words.
    if "->" not in ours:
        once = sorted(letter for letter, count in Counter(filter(str.isalpha, ours)).items() if count == 1)
        ours += f"->{'...' * ('...' in ours)}{''.join(once)}"
    operands = (
        "operands_as_given"
        if len(site.rest["operands"]) > 1 or not site.rest["operands"][0].is_sequence
        else "operands"
    )
    return f"tt.einsum({'equation' if ours == pattern else repr(ours)}, *{operands})"


@_writes("F.interpolate")
def _interpolate(site: Site) -> str:
    modes = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
    mode = site.literal("mode")
    as_given = "torchlike.interpolate(input, size=size, scale_factor=scale_factor, mode=mode, "
    as_given += "align_corners=align_corners, antialias=antialias)"
    if mode not in modes and isinstance(mode, str):
        raise MisfitError("its mode has no counterpart")
    if mode not in modes or ("size" in site.given and ("scale_factor" in site.given or not site.given["size"].kind)):
        return as_given
    if "size" in site.given:
        size = "size" if site.given["size"].kind.what != "int" else "(size,) * (input.ndim - 2)"
    elif isinstance(factor := site.literal("scale_factor"), int | float) and factor == int(factor):
        size = f"tuple([length * {int(factor)} for length in input.shape[2:]])"
    else:
        return as_given
    return f'nn.interpolate(input, {size}, "{modes[mode]}", align_corners=align_corners, antialias=antialias)'


def _attribute_set(site: Site, value: str) -> str:
    name = site.literal("name")
    is_plain = isinstance(name, str) and name.isidentifier() and not iskeyword(name) and not name.startswith("__")
    return (
        f"module.{name} = {value}" if is_plain and site.file.statement(site.node) else f"setattr(module, name, {value})"
    )


@_writes("module.register_buffer")
def _register_buffer(site: Site) -> str:
    return _attribute_set(
        site, "None" if site.literal("tensor") is None else "nn.buffer(tensor, persistent=persistent)"
    )


@_writes("module.register_parameter", "module.add_module", "module.register_module")
def _add_member(site: Site) -> str:
    owner = site.given["module"].kind
    if owner.name == "nn.Sequential":
        return "module.append(value, name)"
    if owner.what == "dict":
        return "module[name] = value"
    if not owner.name and site.node.func.attr.value != "register_parameter":
        site.file.mark(site.node, "if this is a Sequential, write append(layer, name)")
    return _attribute_set(site, "value")


@_writes("x.requires_grad_")
def _requires_grad(site: Site) -> str:
    x, wanted = site.given["x"], site.literal("requires_grad")
    if x.kind.is_parameter:
        return {True: "nn.freeze(x, False)", False: "nn.freeze(x)"}.get(wanted, "nn.freeze(x, not requires_grad)")
    if wanted is True and isinstance(x.value, cst.Call) and x.kind.is_tensor:
        return "x.trace()"
    return "torchlike.requires_grad_(x)" if wanted is True else "torchlike.requires_grad_(x, requires_grad)"
