"""The corrections that the schema lists. Each has a file of its name here, which defines its `KIND`."""

from importlib import import_module

from ptyrecon.design.stages import CORRECTIONS
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.model import Model

KINDS: dict[str, Kind] = {name: import_module(f"{__name__}.{name}").KIND for name in CORRECTIONS}


def datasets_of(model: Model) -> list[Dataset]:
    datasets = (KINDS[name].dataset_of(correction) for name, correction in model.corrections.items())
    return [dataset for dataset in datasets if dataset]
