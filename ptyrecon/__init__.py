"""Ptychographic reconstruction from a short YAML design.

The supported interface is the ``ptyrecon`` command and the names in ``__all__``.
Every other module, class and function is internal and may change in any release.
"""

from ptyrecon.api.designs import Design, load_design
from ptyrecon.api.results import Result, Series, open_result, open_series
from ptyrecon.api.running import Epoch, reconstruct, reconstruct_arrays, reconstruct_series
from ptyrecon.messages import InputError
from ptyrecon.version import __version__

__all__ = [
    "Design",
    "Epoch",
    "InputError",
    "Result",
    "Series",
    "__version__",
    "load_design",
    "open_result",
    "open_series",
    "reconstruct",
    "reconstruct_arrays",
    "reconstruct_series",
]
