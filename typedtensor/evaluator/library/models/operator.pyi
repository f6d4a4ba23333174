# mypy: ignore-errors
def itemgetter(key, *keys):
    return lambda value: tuple(value[each] for each in (key, *keys)) if keys else value[key]

def attrgetter(name, *names):
    return lambda value: tuple(getattr(value, each) for each in (name, *names)) if names else getattr(value, name)
