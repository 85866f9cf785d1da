"""The kernel for NVIDIA GPUs: it fills in the jobs of source/job.cuh, and launches them.

The waves are always its own work. The sum over moments and colours, a detector with a point spread or with
pixels other than the model's, and the difference map's comparisons are left to their torch operators between
the two sweeps.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ptyrecon.kernels.base import INDIRECT, Demands, Kernel
from ptyrecon.kernels.cuda.program import Program, blocks_for, program_for
from ptyrecon.kernels.cuda.signatures import Arguments, enumerators
from ptyrecon.kernels.cuda.states import Colour, States
from ptyrecon.kernels.cuda.sweeps import sweeps_of
from ptyrecon.kernels.reference import in_chunks
from ptyrecon.physics.batch import Batch, Gradients, SharedValues, curvature_of
from ptyrecon.physics.comparisons import FIGURES, Comparison, FitCounts
from ptyrecon.physics.forward_model import ForwardModel
from ptyrecon.physics.operator import Chunk
from ptyrecon.physics.windows import Windows

# All that the kernel knows, by where it acts.
ON_WAVES = ("object", "probe", "probe_basis", "probe_weights", "positions", "tilt", "thickness", "beam_shift")
ON_COUNTS = ("flux", "background", "flare")
LEFT_TO_TORCH = ("blur", "point_spread")
AS_FRAMES = ("travel",)

# The job's fields for the gradients that the sweep back gives, and for those that `compare` gives.
WAVE_GRADIENTS = {name: f"by_{name}" for name in ON_WAVES if name != "tilt"}
COUNT_GRADIENTS = {
    **{name: f"by_{name}" for name in ON_COUNTS},
    **{curvature_of(name): f"by_{name}_curvature" for name in ON_COUNTS},
}


class CudaKernel(Kernel):
    name = "CUDA"
    gives_by_exponent = True

    def __init__(self, forward_model: ForwardModel) -> None:
        super().__init__(forward_model)
        self.program: Program = program_for(self.setup.window, self.setup.device)

    @classmethod
    def unsupported(cls, demands: Demands) -> str | None:
        if torch.version.hip:
            return "the GPU is AMD's"
        if demands.dtype != torch.float32:
            return "the precision is float64"
        if demands.is_near:
            return "the propagation is near"
        if unknown := demands.corrections.difference(ON_WAVES, ON_COUNTS, LEFT_TO_TORCH, AS_FRAMES, INDIRECT):
            return f"the {cls.name} kernel does not model {min(unknown)}"
        return None

    def expected_counts(self, shared: SharedValues, batch: Batch) -> Iterator[tuple[Batch, Tensor]]:
        for part in in_chunks(batch, shared, self.setup):
            states = States(self.setup, shared, part, {})
            jobs = [self._job(colour) for colour in states.colours]
            for job in jobs:
                self._forward(job)
            if self._has_plain_detector(shared):
                expected = self._scratch(len(part), *self.setup.frame_shape, dtype=torch.float32)
                jobs[0].update(expected=expected)
                self._launch_on_frames("compare", jobs[0])
                yield part, expected
            else:
                chunk = Chunk(shared, part, Gradients())
                waves = states.joined([job.tensors["wave"] for job in jobs])
                yield part, self.forward_model.detector.expected(waves, chunk)

    @torch.inference_mode()
    def run(
        self, shared: SharedValues, batches: Iterable[Batch], comparison: Comparison, gradients: Gradients
    ) -> Tensor:
        figures = self._scratch(FIGURES, dtype=torch.float64)
        is_fused = isinstance(comparison, FitCounts) and self._has_plain_detector(shared)
        fields = WAVE_GRADIENTS | (COUNT_GRADIENTS if is_fused else {})
        own_gradients = {field: gradients.get(name) for name, field in fields.items()}
        for name, total in gradients.overwritten().items():
            if name == "object" or name not in fields:  # `prepare_frames` clears the others
                total.zero_()
        turns_back = any(name in gradients for name in WAVE_GRADIENTS)
        is_begun = False
        for batch in batches:
            for part in in_chunks(batch, shared, self.setup):
                states = States(self.setup, shared, part, own_gradients)
                jobs = [self._job(colour) for colour in states.colours]
                for job in jobs:
                    job.update(
                        figures=figures,
                        begins_sums=not is_begun,
                        is_by_exponent=gradients.is_by_exponent and len(jobs) == 1,
                        turns_back=turns_back,
                    )
                    self._forward(job)
                is_begun = True
                if is_fused and isinstance(comparison, FitCounts):
                    self._compare(jobs[0], part, comparison)
                else:
                    self._compare_in_torch(states, jobs, Chunk(shared, part, gradients), comparison)
                for job in jobs if turns_back else ():
                    self._back(job)
                states.add_by_object_(gradients.is_by_exponent)
        if not is_begun:
            gradients.clear_()
            figures.zero_()
        return figures

    def complete_(self, total: Tensor) -> None:
        """It adds up the gradients themselves."""

    def locate(self, recorded: Windows, frames: Tensor, moves_px: list[Tensor]) -> tuple[Tensor, Tensor]:
        job = Arguments(
            "Locating",
            self.setup.device,
            count=len(frames),
            frames=frames.contiguous(),
            recorded_corners=recorded.corners,
            recorded_shifts_px=recorded.shifts_px,
            last_corner=recorded.last_corner,
            corners=self._scratch(len(frames), 2, dtype=torch.int64),
            shifts_px=self._scratch(len(frames), 2, dtype=torch.float32),
        )
        if moves_px:
            job.update(moves_px=sum(moves_px[1:], moves_px[0]).expand(len(frames), 2).contiguous())
        self.program.launch("locate_windows", blocks_for(2 * len(frames)), job)
        return job.tensors["corners"], job.tensors["shifts_px"]

    def _has_plain_detector(self, shared: SharedValues) -> bool:
        setup = self.setup
        has_one_state = setup.detector_grid is None and not setup.flies
        return has_one_state and setup.window == setup.frame_shape and shared.keys().isdisjoint(LEFT_TO_TORCH)

    def _scratch(self, *shape: int, dtype: torch.dtype = torch.complex64) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.setup.device)

    def _job(self, colour: Colour) -> Arguments:
        shared = colour.shared
        batch = colour.batch
        setup = self.setup
        values = {**shared, **batch.own_values}
        slices, canvas_height, canvas_width = shared["object"].shape
        job = Arguments(
            "Job",
            setup.device,
            frames=len(batch),
            modes=len(shared["probe"]),
            slices=slices,
            basis_probes=len(shared.get("probe_basis", ())),
            canvas_height=canvas_height,
            canvas_width=canvas_width,
            ramp_scale=setup.oversample / colour.ratio,
            gap_y_rad=colour.ratio * setup.gap_rad[0],
            gap_x_rad=colour.ratio * setup.gap_rad[1],
            pupil_floor=setup.pupil_floor,
            corners=batch.corners.contiguous(),
            rows=batch.rows.contiguous(),
            good=setup.good,
            is_recorded=batch.is_recorded,
            saturation=setup.saturation,
            **{name: values[name].contiguous() for name in (*ON_WAVES, *ON_COUNTS) if name in values},
            **colour.gradients,
        )
        self._make_room(job)
        return job

    def _make_room(self, job: Arguments) -> None:
        """For what one kernel leaves to the next."""
        sizes = job.packed
        window = self.setup.window
        job.update(
            window_starts=self._scratch(sizes.frames, dtype=torch.int64),
            factors=self._scratch(sizes.frames, enumerators("Factor").index("FACTORS"), sum(window)),
            gap_phases=self._scratch(sizes.frames, sum(window), dtype=torch.float32),
            wave=self._scratch(sizes.frames, sizes.modes, *window),
        )
        if sizes.basis_probes:
            job.update(
                varied=self._scratch(sizes.frames, *window), by_varied=self._scratch(sizes.frames, *window)
            )
        if sizes.by_object or sizes.by_beam_shift:
            job.update(incident=self._scratch(sizes.frames, sizes.modes, sizes.slices, *window))
        if sizes.by_thickness:
            job.update(spectra=self._scratch(sizes.frames, sizes.modes, sizes.slices, *window))

    def _launch_on_frames(self, kernel: str, job: Arguments) -> None:
        self.program.launch(kernel, self.program.blocks_for_frames(job.packed.frames), job)

    def _forward(self, job: Arguments) -> None:
        self.program.launch("prepare_frames", job.packed.frames, job)
        if job.packed.basis_probes:
            self._launch_on_frames("vary_probe", job)
        sweeps_of(self.program, job).forward()

    def _compare(self, job: Arguments, batch: Batch, comparison: FitCounts) -> None:
        count_types = [getattr(torch, name.lower()) for name in enumerators("CountType")]
        counts = batch.counts if batch.counts.dtype in count_types else batch.counts.float()
        job.update(
            counts=counts.contiguous(),
            count_type=count_types.index(counts.dtype),
            loss=enumerators("Loss").index(comparison.noise.__name__.upper()),
        )
        self._launch_on_frames("compare", job)

    def _compare_in_torch(
        self, states: States, jobs: list[Arguments], chunk: Chunk, comparison: Comparison
    ) -> None:
        waves = states.joined([job.tensors["wave"] for job in jobs])
        figures, by_waves = comparison(waves, chunk, self.forward_model.detector)
        if figures:
            jobs[0].tensors["figures"][: len(figures)] += torch.stack(figures)
        if jobs[0].packed.turns_back:
            for job, by_wave in zip(jobs, states.parted(by_waves), strict=True):
                job.update(wave=by_wave.view_as(job.tensors["wave"]))

    def _back(self, job: Arguments) -> None:
        sweeps_of(self.program, job).back()
        if job.packed.basis_probes:
            self._launch_on_frames("vary_probe_back", job)
