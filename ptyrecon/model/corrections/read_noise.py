"""A camera with read noise. Cleaning has put a floor under its frames, which the model adds as well."""

from torch import Tensor

from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections.background import AddBackground
from ptyrecon.model.kind import Kind
from ptyrecon.model.unknown import Scope


class ReadNoise(Correction):
    """The value is the (1,) counts of that floor."""

    name = "read_noise"
    scope = Scope.SHARED
    operator = AddBackground

    def shape(self) -> tuple[int, ...]:
        return (1,)

    def first_guess(self) -> Tensor:
        return super().first_guess() + self.experiment.scan.floor_counts

    def offer_(self, values: dict[str, Tensor], frames: Tensor | None = None) -> None:
        if frames is None:
            floor = self.value.expand(self.experiment.setup.frame_shape)
            values["background"] = floor + values.get("background", 0)


KIND = Kind(ReadNoise, is_in_scan=lambda source: source.cleaning.read_noise > 0)
