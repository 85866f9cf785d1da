"""Ways to improve a model, behind one interface."""

from ptyrecon.engines.base import Engine
from ptyrecon.engines.dm import DifferenceMap
from ptyrecon.engines.gradient import GradientEngine
from ptyrecon.engines.ml import MaximumLikelihood
from ptyrecon.engines.neural.engine import NeuralEngine

ENGINES: dict[str, type[Engine]] = {
    "gradient": GradientEngine,
    "dm": DifferenceMap,
    "ml": MaximumLikelihood,
    "neural": NeuralEngine,
}
