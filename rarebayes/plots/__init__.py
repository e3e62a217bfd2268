"""Plots, as functions of a result. Each returns a matplotlib figure."""

from importlib import import_module
from pkgutil import iter_modules

from rarebayes.plots.dispatch import plot, prior_posterior

__all__ = ["plot", "prior_posterior"]

# Importing a module also registers its results with `plot` and `prior_posterior`.
for _found in iter_modules(__path__):
    _module = import_module(f"{__name__}.{_found.name}")
    for _name in getattr(_module, "__all__", ()):
        globals()[_name] = getattr(_module, _name)
        __all__.append(_name)
