"""Predict who in a dementia cohort will progress, and how far to trust that."""

from contextlib import nullcontext

import lazy_loader

from prodromal.errors import require_extra

__version__ = "0.4.0"

# Each name of __init__.pyi is imported on first use, so a command loads only the libraries it uses.
_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with require_extra("networks") if name == "synthesize" else nullcontext():
        return _load_attribute(name)
