"""Ways to improve a model, behind one interface."""

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Engine
from ptyrecon.engines.dm import DifferenceMap
from ptyrecon.engines.fourier.engine import FourierEngine
from ptyrecon.engines.gradient import GradientEngine
from ptyrecon.engines.ml import MaximumLikelihood
from ptyrecon.engines.neural.engine import NeuralEngine
from ptyrecon.engines.volume import VolumeEngine
from ptyrecon.model.problem import Problem
from ptyrecon.model.volume import Volume

ENGINES: dict[str, type[Engine]] = {
    "gradient": GradientEngine,
    "dm": DifferenceMap,
    "ml": MaximumLikelihood,
    "neural": NeuralEngine,
}


def engine_for(stage: Stage, problem: Problem) -> Engine:
    if isinstance(problem.model.object, Volume):
        return VolumeEngine(stage, problem)
    kind = FourierEngine if problem.experiment.is_fourier else ENGINES[stage.engine]
    return kind(stage, problem)
