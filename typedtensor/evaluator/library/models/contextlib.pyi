# mypy: ignore-errors
from evaluator import at_some_point

class nullcontext:
    def __init__(self, enter_result=None):
        self.value = enter_result
    def __enter__(self):
        return self.value
    def __exit__(self, *error):
        pass

class _Manager(nullcontext):
    def __call__(self, function):
        return function

def contextmanager(function):
    return lambda *arguments, **keywords: _Manager(at_some_point(lambda: next(function(*arguments, **keywords))))
