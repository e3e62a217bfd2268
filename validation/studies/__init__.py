"""Repeated simulated analyses. Each module here teaches `study_of` one kind of fit."""

from importlib import import_module
from pkgutil import iter_modules

for _found in iter_modules(__path__):
    import_module(f"{__name__}.{_found.name}")
