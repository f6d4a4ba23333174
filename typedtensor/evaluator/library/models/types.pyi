# mypy: ignore-errors

class SimpleNamespace:
    def __init__(self, /, **values):
        vars(self).update(values)
