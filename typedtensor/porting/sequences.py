"""Calls of recurrent and attention layers, whose layout, masks and results differ here."""

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.kinds import Kind
from typedtensor.porting.names import Row
from typedtensor.porting.syntax import NOT_LITERAL, Node, code, elements, index_of, keyword, literal
from typedtensor.porting.templates import Argument, MisfitError, Site, fit, written

LAYERS = ("nn.LSTM", "nn.GRU", "nn.MultiheadAttention")
_RECURRENT = Row("", "input, hx=...", "# below")
_ATTENTION = Row(
    "", "query, key, value, key_padding_mask=..., need_weights=..., attn_mask=..., *, is_causal=...", "# below"
)


def is_batch_first(made: Node) -> object:
    given = keyword(made, "batch_first") or (
        made.args[4].value if len(made.args) > 4 and not made.args[4].keyword else None
    )
    return literal(given) if given else NOT_LITERAL if any(each.star for each in made.args) else False


def layer_call(file: File, node: Node, layer: Kind, arguments: list[Argument]) -> tuple[Site, str]:
    is_attention = layer.name == "nn.MultiheadAttention"
    first = is_batch_first(layer.node) if isinstance(layer.node, cst.Call) else NOT_LITERAL
    if first is NOT_LITERAL:
        raise MisfitError("it cannot tell whether this layer was batch first, as it is now")
    site = fit(_ATTENTION if is_attention else _RECURRENT, file, node, arguments)
    site.given["layer"] = Argument(file.ported[node].func)
    swap = "" if first else ".transpose(0, 1)"
    return site, _attention(site, swap) if is_attention else _recurrent(site, swap)


def _unpacked(site: Site) -> list[Node] | None:
    match site.file.parents[site.node]:
        case cst.Assign(targets=[cst.AssignTarget(target=target)]):
            return elements(target)
    return None


def _recurrent(site: Site, swap: str) -> str:
    call = f"layer(input{swap}, hx)"
    if not swap:
        return call
    targets = _unpacked(site)
    if not targets or not isinstance(targets[0], cst.Name):
        return f"(lambda outputs, state: (outputs{swap}, state))(*{call})"
    if (name := code(targets[0])) != "_":
        site.file.after[site.file.parents[site.node]].append(
            written(Site(site.file, site.node), f"{name} = {name}{swap}")
        )
    return call


def _attention(site: Site, swap: str) -> str:
    file, masks = site.file, []
    for name, spelling in (("attn_mask", "attn_mask"), ("key_padding_mask", "key_padding_mask[:, None, None]")):
        if name in site.given and site.literal(name) is not None:
            dtype = site.given[name].kind.dtype or ("bool" if name == "key_padding_mask" else None)
            masks.append(f"~{spelling}" if dtype == "bool" else spelling)
            if dtype is None:
                file.mark(site.node, "if attn_mask holds bools, invert it: here a mask is true where a query may look")
    if len(masks) == 2 and not all(each[0] == "~" for each in masks):
        raise MisfitError("its two masks must be made one, which is true where a query may look")
    mask = " & ".join(masks)
    if (
        len(masks) == 1
        and mask[0] == "~"
        and isinstance(site.given[name := mask[1:].partition("[")[0]].value, cst.Name)
    ):
        mask = f"None if {name} is None else {mask}"
    is_self = len({code(site.given[name].value) for name in ("query", "key", "value")}) == 1
    inputs = f"query{swap}" if is_self else f"query{swap}, key{swap}, value{swap}"
    call = f"layer({inputs}{f', mask={mask}' * bool(mask)}){swap}"
    targets, parent = _unpacked(site), file.parents[site.node]
    is_unread = literal(index_of(parent) or parent) == 0 if isinstance(parent, cst.Subscript) else False
    if targets and len(targets) == 2 and isinstance(weights := targets[1], cst.Name):
        is_unread = weights.value == "_" or not file.is_ever_read(weights)
    if not is_unread and site.literal("need_weights") is not False:
        file.mark(site.node, "MultiHeadAttention gives no attention weights, so they are None")
    return f"({call}, None)"


def mark_layers_never_called(file: File) -> None:
    called = {file.kinds[each.func].node for each in file.nodes if isinstance(each, cst.Call)}
    for node in (each for each in file.nodes if each not in called and file.kinds[each].node is each):
        name = file.kinds[node].name
        if name in LAYERS and is_batch_first(node) is not True:
            file.mark(node, f"{name}: it is batch first now, and no call of it was found to port")
        elif name == "nn.MultiheadAttention":
            file.mark(
                node, f"{name}: it gives no weights and its masks are inverted, and no call of it was found to port"
            )
