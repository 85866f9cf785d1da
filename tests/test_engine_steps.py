"""What each engine's steps must achieve, judged by a plain objective under autograd, in float64."""

import numpy as np
import pytest
import torch
from reference import plain_counts, plain_loss, plain_penalty, plain_waves
from running import problem_of
from scans import make_scan

from ptyrecon.engines import ENGINES, dm
from ptyrecon.engines.base import Epoch
from ptyrecon.physics.operator import Setup

WINDOW = (16, 20)
SETUP = Setup(slices=1, window=WINDOW, frame_shape=WINDOW, dtype=torch.float64, device=torch.device("cpu"))
WEIGHTS = {"smooth": 0.01, "tv": 0.003}
REGULARIZED = f"train_conf.regularize={WEIGHTS}"


class Bench:
    """An engine on a small scan, and the same problem in plain arrays."""

    def __init__(self, engine, *assignments, counts=1e5, is_noisy=True):
        make_scan(WINDOW, (4, 5), counts=counts, is_noisy=is_noisy).write()
        given = ("precision=float64", "batch_size=7", f"train_conf={{engine: {engine}, decay_epochs: 999}}")
        stage, problem = problem_of(*given, *assignments)
        self.model = problem.model
        self.engine = ENGINES[engine](stage, problem)
        self.corners, self.shifts_px = map(torch.from_numpy, self.model.canvas.locate(self.model.positions_m))
        self.stored_counts = problem.scan.counts.frames
        self.epochs_done = 0
        torch.manual_seed(0)
        self.model.object.value.add_(0.05 * torch.randn_like(self.model.object.value))
        self.model.began_empty = False

    @property
    def counts(self):
        return self.stored_counts.double()

    def state(self):
        """A copy of the object and of the probe's spectrum."""
        return self.model.object.as_complex.clone(), self.model.probe.as_complex.clone()

    def _values(self, state):
        return {"object": state[0], "probe": state[1], "positions": self.shifts_px}

    def waves(self, state):
        return plain_waves(self._values(state), self.corners, SETUP)

    def expected(self, state):
        return plain_counts(self._values(state), self.corners, SETUP)

    def loss(self, state, frames=slice(None)):
        return plain_loss("poisson", self.expected(state)[frames], self.counts[frames]).sum()

    def penalty(self, state, first_spectrum):
        """It is weighed by the light of the stage's first probe, plus 5% of the brightest pixel's."""
        light = torch.zeros_like(state[0][0].real)
        for top, left in self.corners:
            window = light[top : top + WINDOW[0], left : left + WINDOW[1]]
            window += torch.fft.ifft2(first_spectrum, norm="ortho").abs().square().sum(0)
        return plain_penalty(state[0], light + 0.05 * light.max(), **WEIGHTS)

    def run_epochs(self, count):
        """Returns the last one's tally, by name."""
        for index in range(self.epochs_done, self.epochs_done + count):
            epoch = Epoch(index, index, 1.0)
            self.engine.begin_epoch(epoch)
            self.engine.begin_steps()
            tally = 0
            for rows in self.engine.schedule(epoch):
                tally = tally + self.engine.compute_gradients(rows, epoch)["tally"]
                self.engine.update(epoch)
            tally = tally + self.engine.finish_epoch(epoch)
        self.epochs_done += count
        return dict(zip(self.engine.tally_names, tally.tolist(), strict=True))


def gradients_of(objective, state):
    leaves = [part.clone().requires_grad_() for part in state]
    return torch.autograd.grad(objective(leaves), leaves, allow_unused=True)


def lowest(objective, start, parts):
    """The objective's minimum over some parts of the state, by torch's L-BFGS."""
    scales = [part.abs().max() for part in start]
    moves = [torch.zeros(*part.shape, 2, dtype=torch.float64, requires_grad=True) for part in start]
    optimizer = torch.optim.LBFGS(
        [moves[part] for part in parts], max_iter=150, line_search_fn="strong_wolfe"
    )

    def closure():
        optimizer.zero_grad()
        value = objective(
            [
                x + scale * torch.view_as_complex(move)
                for x, scale, move in zip(start, scales, moves, strict=True)
            ]
        )
        value.backward()
        return value

    optimizer.step(closure)
    return float(closure().detach())


def test_gradient_sends_the_gradients_and_the_loss_of_its_batch():
    bench = Bench("gradient", "model.probe.modes=2")
    epoch = Epoch(0, 0, 1.0)
    bench.engine.begin_epoch(epoch)
    bench.engine.begin_steps()
    for rows in bench.engine.schedule(epoch):
        state = bench.state()
        sums = bench.engine.compute_gradients(rows, epoch)
        by_object, by_probe = gradients_of(lambda state, rows=rows: bench.loss(state, rows), state)
        torch.testing.assert_close(torch.view_as_complex(sums["object"]), by_object)
        torch.testing.assert_close(torch.view_as_complex(sums["probe"]), by_probe)
        assert float(sums["tally"][0]) == pytest.approx(float(bench.loss(state, rows)), rel=1e-12)
        bench.engine.update(epoch)


@pytest.mark.parametrize("counts", [1e5, 1e9])
@pytest.mark.parametrize("refined", ["object", "probe"])
def test_a_first_gradient_step_is_about_as_long_as_the_best_one(refined, counts):
    bench = Bench("gradient", "batch_size=20", f"train_conf.refine=[{refined}]", counts=counts)
    before = bench.state()
    bench.run_epochs(1)
    lengths = np.geomspace(1 / 8, 8, 25)
    losses = [
        float(
            bench.loss([old + length * (new - old) for old, new in zip(before, bench.state(), strict=True)])
        )
        for length in lengths
    ]
    assert 0.5 < lengths[np.argmin(losses)] < 2.5  # the loss bounds the pull of what the guess leaves dark


def test_momentum_speeds_gradient_up(monkeypatch):
    def loss_after_a_while():
        bench = Bench("gradient", "batch_size=20", "train_conf.refine=[object]", is_noisy=False)
        return bench.run_epochs(30)["loss"]

    with_momentum = loss_after_a_while()
    monkeypatch.setattr("ptyrecon.engines.probe_step.MOMENTUM", 0)
    monkeypatch.setattr("ptyrecon.engines.gradient.MOMENTUM", 0)
    assert with_momentum < 0.9 * loss_after_a_while()


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "epochs"), [("gradient", 150), ("ml", 60)])
def test_it_ends_at_the_minimum_of_the_regularised_objective(engine, epochs):
    bench = Bench(engine, "batch_size=20", "train_conf.refine=[object]", REGULARIZED)
    _, spectrum = bench.state()

    def objective(state):
        return bench.loss(state) + bench.penalty(state, spectrum)

    bench.run_epochs(epochs)
    reached = float(objective(bench.state()))
    assert reached == pytest.approx(lowest(objective, bench.state(), parts=[0]), rel=1e-3)


@pytest.mark.parametrize("is_preconditioned", [True, False])
def test_ml_reports_the_true_objective_and_nearly_exhausts_each_line(is_preconditioned):
    bench = Bench("ml", "model.probe.modes=2", REGULARIZED, f"train_conf.precondition={is_preconditioned}")
    _, spectrum = bench.state()

    def objective(state):
        return float(bench.loss(state) + bench.penalty(state, spectrum))

    bench.run_epochs(3)
    for _ in range(3):
        before = bench.state()
        tally = bench.run_epochs(1)
        along = [
            objective([old + length * (new - old) for old, new in zip(before, bench.state(), strict=True)])
            for length in (0, 1, 0.6, 1.5)
        ]
        assert tally["loss"] == pytest.approx(along[1], rel=1e-9)
        assert along[1] == min(along)


def test_ml_gains_by_conjugate_directions_and_by_its_preconditioner():
    def loss_after_a_while(*assignments, forgets=False):
        bench = Bench("ml", *assignments, is_noisy=False)
        for _ in range(25):
            loss = bench.run_epochs(1)["loss"]
            if forgets:
                bench.engine.direction.zero_()
        return loss

    reached = loss_after_a_while()
    assert reached < 0.7 * loss_after_a_while(forgets=True)
    assert reached < 0.7 * loss_after_a_while("train_conf.precondition=false")


def kept_waves(bench):
    return torch.view_as_complex(bench.engine.frame_state()["exit_waves"]).clone()


def test_the_difference_map_adds_the_projected_reflection_to_its_waves():
    # Frames that were scaled down have no shot noise to allow for, so the projection is not relaxed.
    bench = Bench("dm", "model.probe.modes=2", counts=1, is_noisy=False)
    bench.run_epochs(1)
    for _ in range(2):
        modelled = bench.waves(bench.state())
        before = modelled + dm.KEPT_SHARE * (kept_waves(bench) - modelled)
        tally = bench.run_epochs(1)
        change = kept_waves(bench) - before
        projected = change + modelled
        torch.testing.assert_close(projected.abs().square().sum(1), bench.counts)
        torch.testing.assert_close(projected.sgn(), (2 * modelled - before).sgn(), atol=1e-5, rtol=0)
        assert tally["exit_error"] == pytest.approx(float(change.norm() ** 2), rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("part", "refined"), [(0, "object"), (1, "probe")])
def test_the_difference_map_fits_the_model_to_its_waves(part, refined):
    bench = Bench("dm", f"train_conf.refine=[{refined}]")
    before = bench.state()
    bench.run_epochs(1)

    def distance(state):
        return (bench.waves(state) - kept_waves(bench)).abs().square().sum()

    best = lowest(distance, before, parts=[part])
    assert distance(bench.state()) - best < 0.05 * (distance(before) - best)


@pytest.mark.parametrize("engine", ["gradient", "dm", "ml"])
def test_a_model_that_explains_the_frames_stays(engine):
    """At a dose so high that the prior on the probe has no say."""
    bench = Bench(engine, "model.probe.modes=2", is_noisy=False, counts=1e14)
    before = bench.state()
    bench.stored_counts.copy_(bench.expected(before))
    bench.run_epochs(2)
    for now, was in zip(bench.state(), before, strict=True):
        assert (now - was).abs().max() < 1e-9 * was.abs().max()
