"""Calls of recurrent and attention layers, whose layout, masks and results differ here."""

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.kinds import Kind
from typedtensor.porting.names import Row
from typedtensor.porting.syntax import NOT_LITERAL, Node, code, elements, index_of, keyword, literal
from typedtensor.porting.templates import Argument, MisfitError, Site, fit, written

LAYERS = ("nn.LSTM", "nn.GRU", "nn.MultiheadAttention")
_RECURRENT = Row("", "input, hx=...", "# below")
_MASKED = "key_padding_mask=..., need_weights=..., attn_mask=..., average_attn_weights=..., is_causal=..."
_ATTENTION = Row("", f"query, key, value, {_MASKED}", "# below")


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
    targets, parent = _unpacked(site), site.file.parents[site.node]
    is_unread = literal(index_of(parent) or parent) == 0 if isinstance(parent, cst.Subscript) else False
    if targets and len(targets) == 2 and isinstance(weights := targets[1], cst.Name):
        is_unread = weights.value == "_" or not site.file.is_ever_read(weights)
    is_unread = is_unread or site.literal("need_weights") is False
    if not is_unread or site.literal("attn_mask") is not None or site.literal("key_padding_mask") is not None:
        return (
            "torchlike.attend(layer, query, key, value, key_padding_mask=key_padding_mask, "
            f"need_weights={'False' if is_unread else 'need_weights'}, attn_mask=attn_mask, "
            f"average_attn_weights=average_attn_weights{'' if swap else ', batch_first=True'})"
        )
    is_self = len({code(site.given[name].value) for name in ("query", "key", "value")}) == 1
    inputs = f"query{swap}" if is_self else f"query{swap}, key{swap}, value{swap}"
    return f"(layer({inputs}){swap}, None)"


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
