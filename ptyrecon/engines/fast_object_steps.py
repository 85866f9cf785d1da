"""The same step on the object in a few passes: compiled for a CPU, and as CUDA kernels."""

from functools import cached_property

from torch import Tensor

from ptyrecon.engines.object_step import WARM_UP_SINK, ObjectStep
from ptyrecon.engines.preconditioners.slice_steps import SliceSteps, slice_steps
from ptyrecon.kernels.cpu import update
from ptyrecon.kernels.cpu.library import why_not_compiled
from ptyrecon.kernels.cuda.program import THREADS, WARP, blocks_for
from ptyrecon.kernels.cuda.signatures import Arguments
from ptyrecon.model.problem import Problem
from ptyrecon.partition.territories import BLOCK_PX


class CompiledObjectStep(ObjectStep):
    _passes: update.CompiledUpdate

    def prepare(self) -> None:
        super().prepare()
        view = self._sums.view
        # A potential's transmission is left to torch, and a whole object of the other kind is its own view.
        is_mirrored = view.is_split and not self._object.is_unwrapped
        self._passes = update.CompiledUpdate(
            is_potential=self._object.kind == "potential",
            momentum=self._momentum,
            on_territory={
                "unknown": self._object.value,
                "velocity": self._velocity,
                "usual_light": self._sizes.usual_light,
            },
            gradient=self._gradient,
            light=self._light,
            mirror=view.own_part(view.transmission) if is_mirrored else None,
        )

    def add_light(self, corners: Tensor) -> None:
        update.add_windows_(self._sums.light, self._sizes.intensity, corners)

    def take(self, is_warming_up: bool, depth_gain: float = 1.0) -> None:
        shared, differing = slice_steps(self._object, is_warming_up, depth_gain).by_part(len(self._gradient))
        weights, by_phase, power = self._passes.weigh(
            float(self._size()), float(self._sizes.pace), float(self._floor)
        )
        boost_rad = self._coarse.boost_rad(by_phase / power.clamp(min=1), weights * shared[1])
        is_sinking = is_warming_up and self._object.is_unwrapped
        lit_squares = self._passes.step(boost_rad, shared, differing, is_clamped=not is_sinking)
        if is_sinking:
            self._sink(lit_squares)
            self._object.project_()
        self._sums.view.refresh_(is_own_part_fresh=not self._object.is_unwrapped)


class CudaObjectStep(ObjectStep):
    @cached_property
    def _grid(self) -> Tensor:
        """(2, padded y, padded x): the blocks' weighted gradients, and the roots of their weights."""
        return self._velocity.new_zeros(2, *self._coarse.padded)

    def add_light(self, corners: Tensor) -> None:
        assert self._program is not None
        light = self._sums.light
        job = Arguments(
            "Lighting",
            self._program.device,
            canvas_height=light.shape[0],
            canvas_width=light.shape[1],
            corners=corners,
            intensity=self._sizes.intensity,
            light=light,
        )
        self._program.launch("add_light", self._program.blocks_for_frames(len(corners)), job)

    def take(self, is_warming_up: bool, depth_gain: float = 1.0) -> None:
        assert self._program is not None
        launch = self._program.launch
        job = self._job(slice_steps(self._object, is_warming_up, depth_gain))
        launch("weigh_cells", blocks_for(self._coarse.own_blocks.area_px * BLOCK_PX), job)
        self._coarse.borrow_(self._grid)
        job.update(filtered=self._coarse.filtered(self._grid[0], norm="forward").contiguous())

        blocks = blocks_for(self._territory.own.area_px)
        is_sinking = is_warming_up and self._object.is_unwrapped
        if is_sinking:
            job.update(lit_squares=self._grid.new_empty(len(self._velocity), blocks * THREADS // WARP))
        launch("step_object", blocks, job)
        if is_sinking:
            job.update(total_squares=self._territory.total(job.tensors["lit_squares"].sum(1)))
            launch("sink_phases", blocks, job)
        self._sums.view.refresh_(is_own_part_fresh=True)

    def _job(self, factors: SliceSteps) -> Arguments:
        view = self._sums.view
        own = self._territory.own
        blocks = self._coarse.own_blocks
        grid = self._coarse.wanted_blocks
        shared, differing = factors.by_part(len(self._velocity))
        is_own_view = not (view.is_split or self._object.is_unwrapped)
        return Arguments(
            "ObjectStep",
            self._velocity.device,
            slices=len(self._velocity),
            height=own.shape[0],
            width=own.shape[1],
            view_top=own.top - view.box.top,
            view_left=own.left - view.box.left,
            view_height=view.box.shape[0],
            view_width=view.box.shape[1],
            cells_top=blocks.top - grid.top,
            cells_left=blocks.left - grid.left,
            cells_height=grid.shape[0],
            cells_width=grid.shape[1],
            padded_height=self._grid.shape[1],
            padded_width=self._grid.shape[2],
            is_potential=self._object.kind == "potential",
            gain=self._gain,
            momentum=self._momentum,
            sink_share=WARM_UP_SINK,
            shared_real=shared[0],
            shared_imaginary=shared[1],
            differing_real=differing[0],
            differing_imaginary=differing[1],
            size=self._sizes.object,
            pace=self._sizes.pace,
            floor=self._floor,
            total_light=self._total_usual,
            usual_light=self._sizes.usual_light,
            unknown=self._object.value,
            velocity=self._velocity,
            light=self._sums.light,
            gradient=self._sums.by_object,
            transmission=None if is_own_view else view.transmission,
            weighted=self._grid[0],
            roots=self._grid[1],
        )


def best_object_step(problem: Problem) -> type[ObjectStep]:
    if problem.program:
        return CudaObjectStep
    is_served = problem.device.type == "cpu" and problem.model.canvas.shape[1] <= update.MAX_WIDTH_PX
    return CompiledObjectStep if is_served and why_not_compiled(problem.dtype) is None else ObjectStep
