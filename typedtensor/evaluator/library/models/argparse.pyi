# mypy: ignore-errors
from evaluator import option, setting, stop

class Namespace:
    def __init__(self, /, **values):
        vars(self).update(values)

class ArgumentParser:
    def __init__(self, *arguments, **options):
        self.options = {}

    def add_argument(self, *names, dest=None, default=None, action="store", required=False, type=None, **options):
        if isinstance(default, str) and type in (int, float):
            default = type(default)
        name = [*(each for each in names if each.startswith("--")), names[0]][0]
        is_flag = action in ("store_true", "store_false") or action is BooleanOptionalAction
        is_given = required or not name.startswith("-") or action != "store"
        self.options[dest or name.lstrip("-").replace("-", "_")] = default, is_flag, is_given

    def set_defaults(self, **values):
        for name, value in values.items():
            self.options[name] = value, False, False

    def add_argument_group(self, *arguments, **options):
        return self

    add_mutually_exclusive_group = add_argument_group

    def add_subparsers(self, **options):
        return setting()

    def parse_args(self, args=None):
        made = Namespace()
        for name, (default, is_flag, is_given) in self.options.items():
            setattr(made, name, option(name, default, is_flag, is_given or (isinstance(args, list) and len(args) > 0)))
        return made

    def parse_known_args(self, args=None):
        return self.parse_args(args), setting()

    def error(self, message):
        stop()

class BooleanOptionalAction: ...
