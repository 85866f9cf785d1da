"""Ptychographic reconstruction from a short YAML design.

The supported interface is the ``ptyrecon`` command and the names in ``__all__``.
Every other module, class and function is internal and may change in any release.
"""

from ptyrecon.api import Design, Result, load_design, open_result, reconstruct
from ptyrecon.messages import InputError

__version__ = "0.1.0"
__all__ = ["Design", "InputError", "Result", "__version__", "load_design", "open_result", "reconstruct"]
