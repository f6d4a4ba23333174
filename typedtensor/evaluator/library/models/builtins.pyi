# mypy: ignore-errors

def sum(values, start=0):
    for value in values:
        start = start + value
    return start

def map(function, *columns):
    return (function(*row) for row in zip(*columns, strict=False))

def filter(function, values):
    return (value for value in values if (value if function is None else function(value)))

def any(values):
    for value in values:  # noqa: SIM110
        if value:
            return True
    return False

def all(values):
    for value in values:  # noqa: SIM110
        if not value:
            return False
    return True
