"""Attributes that hold a layer's or an optimiser's settings, where PyTorch reads them and we do not, or the reverse."""

import libcst as cst

from typedtensor.porting.files import File
from typedtensor.porting.syntax import Node, code, method_of

_OF_OPTIMIZERS = {"lr", "momentum", "dampening", "nesterov", "betas", "alpha", "rho", "eps", "weight_decay", "maximize"}
_OF_LAYERS = {"stride", "padding", "dilation", "output_padding", "padding_mode", "ceil_mode", "num_features", "affine"}
_OF_LAYERS |= {"num_channels", "num_groups", "track_running_stats", "embed_dim", "num_heads", "head_dim"}
_OF_LAYERS |= {"bidirectional"}


def mark_settings(file: File) -> None:
    kinds = file.kinds
    attributes = [each for each in file.nodes if isinstance(each, cst.Attribute)]
    own = {each.attr.value for each in attributes if _is_set(file, each) and kinds[each.value].node in kinds.bases}
    stepped = {code(each.func.value) for each in file.nodes if method_of(each) in ("step", "zero_grad")}
    for node in attributes:
        owner, name = kinds[node.value], node.attr.value
        if name in _OF_OPTIMIZERS and _is_set(file, node):
            spelt = code(node.value)  # `opt` alone is as often a program's options.
            is_likely = spelt.endswith("optimizer") or ("opt" in spelt and spelt in stepped)
            if owner.what == "optimizer" or (not owner and is_likely):
                file.mark(node, f"PyTorch's optimiser ignored this attribute, and ours takes its {name} from it")
        is_lacking = name in _OF_LAYERS or (name == "kernel_size" and "Pool" in owner.name)
        if is_lacking and _is_layer(file, node, name in own):
            file.mark(node, f"{name}: a layer has no such attribute here; its settings are fixed when it is made")


def _is_set(file: File, node: Node) -> bool:
    parent = file.parents[node]
    return file.is_target(node) or (isinstance(parent, cst.AugAssign | cst.AnnAssign) and parent.target is node)


def _is_layer(file: File, node: Node, is_own: bool) -> bool:
    """Whether an attribute is of one of PyTorch's layers. `is_own` says that a class of the file sets one so named."""
    kinds, holder = file.kinds, node.value
    if getattr(file.parents[node], "func", None) is node:
        return False
    if kinds[holder].node in kinds.bases:
        return not is_own and kinds[holder].name not in ("", "nn.Module")
    if kinds[holder].what == "module":
        return not is_own or kinds[holder].name not in ("", "nn.Module")
    while not kinds[holder] and isinstance(holder, cst.Attribute | cst.Subscript):
        holder = holder.value
    return kinds[holder].what == "module" and _is_set(file, node)  # A read would raise, and a write does nothing.
