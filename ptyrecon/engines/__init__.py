"""Ways to improve a model, behind one interface."""

from ptyrecon.engines.base import Engine
from ptyrecon.engines.gradient import GradientEngine

ENGINES: dict[str, type[Engine]] = {"gradient": GradientEngine}
