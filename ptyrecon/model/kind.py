"""Joins the roles of one correction, and says which designs have it."""

from collections.abc import Callable
from dataclasses import dataclass

from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.messages import InputError
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.stepper import Stepper

Condition = Callable[[DesignValues], bool]


def always(design: DesignValues) -> bool:
    return True


def never(design: DesignValues) -> bool:
    return False


@dataclass(frozen=True)
class Kind:
    correction: type[Correction]
    stepper: type[Stepper] | None = None  # None if it has no gradient to follow
    saved_as: str | None = None  # its name in recon.h5
    dataset: type[Dataset] = Dataset
    fourier_stepper: type[Stepper] | None = None  # if Fourier ptychography needs another
    wait_epochs: int = 0  # before it moves, in a run whose first epoch knows nothing of the object
    has_place: Condition = always  # in the design's model, if an earlier result offers it
    is_required: Condition = never  # by the design's model, even if no stage refines it
    is_stated: Condition = never  # then the design's value replaces an earlier result's, unless it is refined
    is_in_scan: Callable[[ScanSource], bool] | None = None  # for one that the experiment has, or has not
    if_not_in_scan: str | None = None  # the refusal, if it is refined all the same
    not_in_near_field: str | None = None  # the refusal, if it needs the far field

    def check(self, source: ScanSource, key: str) -> None:
        """`key` is the design key that asked for it."""
        if self.not_in_near_field and source.optics.near_distance_m is not None:
            raise InputError(self.not_in_near_field, key)
        if self.if_not_in_scan and self.is_in_scan and not self.is_in_scan(source):
            raise InputError(self.if_not_in_scan, key)

    def stepper_in(self, experiment: Experiment) -> type[Stepper] | None:
        return self.fourier_stepper if experiment.is_fourier and self.fourier_stepper else self.stepper

    def dataset_of(self, correction: Correction) -> Dataset | None:
        return self.dataset(self.saved_as, correction) if self.saved_as else None

    def build(self, experiment: Experiment) -> Correction:
        """At its first guess, or at an earlier result's value."""
        correction = self.correction(experiment)
        design = experiment.design
        # A stage of no epochs counts too, as it only looks at an earlier result.
        is_listed = any(correction.is_among(stage.refine) for stage in design.train_conf.stages)
        dataset = self.dataset_of(correction)
        if experiment.start and dataset and (is_listed or not self.is_stated(design)):
            dataset.start_from_(experiment.start)
        return correction
