"""One file a model family: the only code that knows statsmodels' internals and versions.

Each file registers its adapters on import, so adding a file is all that a new family needs.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
