"""Fractional dynamics with physics-informed neural networks in JAX.

The public names are listed in `__init__.pyi` and load on first use, so that the command line
starts without JAX.
"""

import os
import sys

import lazy_loader

__version__ = "0.3.0"

if "JAX_ENABLE_X64" not in os.environ:
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_enable_x64", True)
    else:
        os.environ["JAX_ENABLE_X64"] = "1"  # JAX reads it when it is imported

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
