"""The registry of model families.

Each submodule is named after a value of the ``family`` parameter and exports its class as
``FAMILY``.
"""

import pkgutil
from importlib import import_module

from ..family import Family

FAMILIES: dict[str, type[Family]] = {
    module.name: import_module(f"{__name__}.{module.name}").FAMILY
    for module in pkgutil.iter_modules(__path__)
}
