# mypy: ignore-errors
from evaluator import (
    batch,
    children,
    convert,
    dry_run,
    failed,
    has_failed,
    lacking,
    links_fail,
    residual,
    rule,
    set_training,
    unknown,
)

BATCH = batch()

def parameter(t):
    return rule("tensor", t)

def buffer(t, persistent=True):
    return rule("tensor", t)

def freeze(weight, frozen=True):
    return weight

class Module:
    training = True

    def __call__(self, *arguments, **keywords):
        return unknown()

    def __getattr__(self, name):
        return lacking(self, name)
    def named_children(self):
        return children(self)

    def train(self, mode=True):
        set_training(self, mode)
        return self

    def eval(self):
        return self.train(False)

    def evaluate(self, *arguments, **keywords):
        mode = self.training
        result = self.eval()(*arguments, **keywords)
        self.train(mode)
        return result

    def astype(self, dtype):
        convert(self, dtype)
        return self

    def check(self, *arguments, **keywords):
        dry_run(lambda _: self(*arguments, **keywords), None)
        return unknown()

    def summary(self, *arguments, **keywords):
        return self.check(*arguments, **keywords) if arguments else unknown()

    def to(self, *arguments, **keywords):
        return self

    def parameters(self, *arguments, **keywords):
        return unknown()

    named_parameters = named_modules = state_dict = load_state_dict = parameters
    apply = freeze = unfreeze = store_as = quantize = to

class Identity(Module):
    def __call__(self, x):
        return x

class PReLU(Identity):
    def __init__(self, *arguments, **keywords):
        pass

class Sequential(Module):
    _places = {}  # noqa: RUF012
    def __init__(self, *layers):
        if len(layers) == 1 and isinstance(layers[0], dict):
            self.layers, self._has_failed = [], False
            for name, layer in layers[0].items():
                self.append(layer, name)
        else:
            self.layers = list(layers)
            self._has_failed = links_fail(layers)

    def append(self, layer, name=None):
        if name is not None:
            self._places = {**self._places, name: len(self.layers)}
        self.layers.append(layer)
        return self
    def __getattr__(self, name):
        return self.layers[self._places[name]] if name in self._places else lacking(self, name)
    def __setattr__(self, name, value):
        if name not in ("layers", "_places", "_has_failed") and name in self._places:
            self.layers[self._places[name]] = value
        else:
            object.__setattr__(self, name, value)
    def named_children(self):
        names = {place: name for name, place in self._places.items()}
        return [(names.get(place, str(place)), layer) for place, layer in enumerate(self.layers)]

    def __setitem__(self, index, layer):
        self.layers[index] = layer

    def __call__(self, x):
        if self._has_failed:
            return failed()
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index):
        found = self.layers[index]
        return Sequential(*found) if isinstance(found, list) else found

    def __iter__(self):
        return iter(self.layers)

    def __len__(self):
        return len(self.layers)

class Residual(Module):
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        return residual(x, self.layer(x))

class Net(Module):
    """`_output` is what it gives for a batch of `BATCH`, so that a link is checked where it is added."""

    def then(self, following):
        return _Chain(self, following)

    map = then

    def using(self, source):
        return _Chain(self, lambda y: (y, source(())))

    def and_(self, other):
        return Parallel(self, other)

    def add_square_loss(self):
        return _SquareLoss(self)

    def apply_gradient_step(self, rate, batch):
        for example in batch:
            self(example)
        return float(unknown())

class Input(Net):
    def __init__(self, shape, *dtype, **named):
        self._type = rule("nn.Input", shape, *dtype, *named.values())
        self._output = self._type if has_failed(self._type) else rule("zeros", *self._type)
        self._dtype = self._output.dtype

    def __call__(self, x):
        return rule("nn.Input.__call__", (self._output.shape, self._dtype), x)

class Constant(Net):
    def __init__(self, t):
        self.value = self.weight = self._output = t

    def __call__(self, x=()):
        return self.value

    get = __call__

class Weight(Constant): ...

class Parallel(Net):
    def __init__(self, *nets):
        self.nets, self._output = nets, tuple(net._output for net in nets)

    def __call__(self, x):
        return tuple(net(part) for net, part in zip(self.nets, x, strict=True))

class Each(Net):
    def __init__(self, nets):
        self.nets = list(nets)
        self._output = [net._output for net in self.nets]

    def __call__(self, x):
        return [net(part) for net, part in zip(self.nets, x, strict=True)]

class _Chain(Net):
    def __init__(self, first, second):
        self.first, self.second = first, second
        self._output = first._output if has_failed(first._output) else dry_run(second, first._output)

    def __call__(self, x=()):
        return self._output if has_failed(self._output) else self.second(self.first(x))

class _SquareLoss(Net):
    def __init__(self, net):
        self.net, self._output = net, net._output.sum()

    def __call__(self, x):
        return self.net(x[0]).squared_error(x[1]).sum()
