"""What each builtin does to values. Importing this package fills the rulebook, in an order that decides nothing."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
