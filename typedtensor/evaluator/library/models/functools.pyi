# mypy: ignore-errors

class partial:
    def __init__(self, function, /, *arguments, **keywords):
        self.func, self.args, self.keywords = function, arguments, keywords

    def __call__(self, /, *arguments, **keywords):
        return self.func(*self.args, *arguments, **{**self.keywords, **keywords})

def reduce(function, values, *start):
    values = [*start, *values]
    result = values[0]
    for value in values[1:]:
        result = function(result, value)
    return result
