"""Brings the checkpoints of earlier releases into today's format. Nothing else knows their names."""

from typing import Any

import numpy as np

from ptyrecon.cluster.buffer import aligned

_VERSION_1_NAMES = {
    "model.object.parametrizations.value.original": "model.object.value",
    "model.probe.parametrizations.value.original": "model.probe.value",
    "model.moves_px": "model.positions.value",
    "model.log_flux": "model.flux.value",
    "model.background": "model.background.value",
}
_VERSION_2_VECTORS = ("engine.gradient", "engine.last_gradient", "engine.direction")


def migrate_manifest(tree: dict[str, Any]) -> dict[str, Any]:
    if tree["format_version"] == 1:
        tree["corrections"] = tree.pop("extras", ())
        if "history" not in tree["identity"]:  # which is all that a half has
            tree["identity"]["data.descan"] = False
    if tree["format_version"] < 5:
        # These hold no mask, so today's screening finds one.
        tree["identity"].pop("the mask", None)
        tree["unsure"] = ["the mask"]
        if tree.pop("cleaning_rules", 1) == 1:  # which fitted stray frames too, and read less from a file
            tree["choice"] = {"strays": []}
            tree["unsure"] += ["the frames' counts", "the given probe (model.probe or model.start_from)"]
    return tree


def migrate_tensors(
    saved: dict[str, np.ndarray], format_version: int, refines_object: bool
) -> dict[str, np.ndarray]:
    """`refines_object` is of the stage that was under way."""
    if format_version < 2:
        saved = _from_version_1(saved)
    if format_version < 3:
        saved = _from_version_2(saved, refines_object)
    if format_version < 4:
        saved = _from_version_3(saved)
    if format_version < 5:
        saved = _from_version_4(saved)
    return saved


def _from_version_4(saved: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    # The model held the corrections' curvatures. The neural engine now has two sets.
    for name in [name for name in saved if name.endswith(".compliance")]:
        for holder in ("engine.corrections.", "engine.guide_maker.corrections."):
            saved[name.replace("model.", holder, 1)] = saved[name]
    return saved


def _from_version_3(saved: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name in [name for name in saved if name.endswith(".probe_velocity")]:
        noted = np.zeros(len(saved[name]) - 1, saved[name].dtype)
        saved[name.replace("probe_velocity", "weak_modes.noted")] = noted
    return saved


def _from_version_2(saved: dict[str, np.ndarray], refines_object: bool) -> dict[str, np.ndarray]:
    # Each of ml's vectors was one flat array, which began with the object.
    specimen = saved["model.object.value"]
    size = specimen.size * refines_object
    for name in [name for name in saved if name.removeprefix("good.") in _VERSION_2_VECTORS]:
        flat = saved.pop(name)
        saved[f"{name}_of_rest"] = flat[aligned(size) :]
        if size:
            saved[f"{name}_of_object"] = flat[:size].reshape(specimen.shape)
    return saved


def _from_version_1(saved: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    # The guard numbered its copies: object and probe, the engine's buffers, and then the rest of the model.
    of_model = [name for name in saved if name.startswith("model.")]
    watched = [name for name in of_model if "parametrizations" in name]
    watched += [name for name in saved if name.startswith("engine.")]
    watched += [name for name in of_model if "parametrizations" not in name]
    present = _renamed({name: saved[name] for name in watched})
    good = _renamed({name: saved[f"guard.good_{index}"] for index, name in enumerate(watched)})
    unchanged = {name: saved[name] for name in ("tally", "guard.deviances", "guard.setbacks")}
    return present | {f"good.{name}": tensor for name, tensor in good.items()} | unchanged


def _renamed(watched: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    renamed = {}
    for name, tensor in watched.items():
        if name == "engine.lengths":
            renamed["engine.last_length"], renamed["engine.last_square"] = tensor
        elif name.endswith("frame_steps.compliance"):
            # The neural engine had two. Its own comes first, and was zero until it took over from the other.
            if tensor.any():
                renamed.setdefault("model.positions.compliance", tensor)
        else:
            renamed[_VERSION_1_NAMES.get(name, name)] = tensor
    return renamed
