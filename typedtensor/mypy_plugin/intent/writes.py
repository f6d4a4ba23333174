"""`lost-write`: a write into a copy that nothing reads afterwards."""

from mypy import nodes

from typedtensor.mypy_plugin.intent.definitions import Definition
from typedtensor.mypy_plugin.intent.flow import Flow
from typedtensor.mypy_plugin.intent.steps import Step, is_elementwise, method_of, receiver_of
from typedtensor.shapes.spec import Spec

WRITES = ("write", "clear", "write_at")
_VIEWS = (
    *("getitem", "narrow", "transpose", "permute", "reshape", "flatten", "squeeze", "unsqueeze"),
    *("as_shape", "rename", "align_to"),
)
_PICKING = ("gather", "select", "gather_batched", "select_bucket", "compress", "copy_slice")
_COPYING = (
    *("clone", "concat", "stack", "tile", "repeat_interleave", "pad", "roll", "tril", "triu", "sort", "matmul"),
    *("softmax", "cumsum", "scatter", "scatter_add", "index_copy", "index_add", "tensor"),
)
_FACTS = ("shape", "dtype", "ndim", "size", "device")


def lost_write(op: str, target: nodes.Expression | None, write: nodes.Context, flow: Flow) -> str | None:
    """Follow `target` back through views and variables to a copy. Complain if none of those variables is read later."""
    chain: set[nodes.Context] = set()
    held: list[Definition] = []
    value: nodes.Context | None = target
    while value is not None and (maker := _copied_by(value, flow)) is None:
        chain.add(value)
        if isinstance(value, nodes.NameExpr):
            source = flow.source_of(value)
            held += flow.definitions.made_from.get(source, ()) if source else ()
        value = _viewed(value, flow)
    if value is None or (held and not flow.definitions.is_function):
        return None
    uses = [use for definition in held for use in flow.definitions.uses(definition) if use not in chain]
    if not all(_misses_the_write(use, write, flow) for use in uses):
        return None
    advice = (
        "did you mean to write the result of scatter or index_copy to the source, or to write to a view such as x[i]?"
        if maker in _PICKING
        else "did you mean to write to its source, or to keep the copy?"
    )
    return f"{op}: {maker} gives a copy, and nothing reads that copy afterwards, so the write is lost; {advice}"


def _copied_by(value: nodes.Context, flow: Flow) -> str | None:
    """The op that gave `value` memory of its own, if it surely did."""
    step = flow.steps.get(value)
    if step is None:
        return "clone" if method_of(value) == "clone" else None
    return step.op if _copies(step) else None


def _copies(step: Step) -> bool:
    if step.op == "astype":
        dtypes = step.given.args[0].dtype, step.result.dtype
        return all(isinstance(each, type) and "source" not in vars(each) for each in dtypes) and len(set(dtypes)) == 2
    if step.op == "narrow":
        return isinstance(step.argument("start"), Spec)
    computes = is_elementwise(step.name) and not step.name.startswith("nn.")  # A layer may give back its input.
    return computes or step.is_reduction or step.op in _PICKING + _COPYING


def _viewed(value: nodes.Context, flow: Flow) -> nodes.Context | None:
    """What `value` shares its memory with."""
    if isinstance(value, nodes.NameExpr):
        return flow.source_of(value)
    step = flow.steps.get(value)
    return receiver_of(value) if method_of(value) == "detach" or (step and step.op in _VIEWS) else None


def _misses_the_write(use: nodes.NameExpr, write: nodes.Context, flow: Flow) -> bool:
    """Whether a use of the copy neither sees what is written nor lets anything else see it."""
    definitions = flow.definitions
    if use in definitions.delayed or not isinstance(write, nodes.Expression):
        return False
    parent = definitions.parent.get(use)
    if isinstance(parent, nodes.MemberExpr) and parent.name in _FACTS + WRITES:
        return True
    own, writing = definitions.statement[use], definitions.statement.get(write)
    if writing is None or definitions.order[own] > definitions.order[writing]:
        return False
    # A loop brings an earlier use round again, unless each turn makes its own copy.
    sources = [seen.source for seen in definitions.seen_by[use]]
    made = [definitions.statement.get(each) if isinstance(each, nodes.Expression) else None for each in sources]
    if not all(each is not None and definitions.loops[each] == definitions.loops[writing] for each in made):
        return False
    user = definitions.parent.get(parent) if isinstance(parent, nodes.MemberExpr) else parent
    if user is None:
        return False
    return own is writing or _copied_by(user, flow) is not None
