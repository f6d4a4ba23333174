"""Every op's shape and dtype rule, by family. Importing this package registers them."""

from importlib import import_module
from pkgutil import walk_packages

for _family in walk_packages(__path__, f"{__name__}."):
    import_module(_family.name)
