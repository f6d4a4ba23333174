# mypy: ignore-errors
from evaluator import consume, unknown

def chain(*parts):
    for part in parts:
        yield from part

chain.from_iterable = lambda parts: chain(*parts)

def pairwise(values):
    values = list(values)
    return zip(values[:-1], values[1:], strict=True)  # noqa: RUF007

def accumulate(values, func=lambda a, b: a + b, initial=None):
    values = list(values) if initial is None else [initial, *values]
    total = values[0]
    yield total
    for value in values[1:]:
        total = func(total, value)
        yield total

def product(*columns, repeat=1):
    rows = [()]
    for column in columns * repeat:
        rows = [(*row, value) for row in rows for value in column]
    return rows

def islice(values, *bounds):
    taken = list(values)[slice(*bounds)]
    consume(values)
    return taken

def repeat(value, times=None):
    return [value] * (unknown() if times is None else times)

def cycle(values):
    return list(values) * unknown()

def count(start=0, step=1):
    return range(start, unknown(), step)
