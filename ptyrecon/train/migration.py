"""Brings the checkpoints of earlier releases into today's format. Nothing else knows their names."""

from typing import Any

from torch import Tensor

_VERSION_1_NAMES = {
    "model.object.parametrizations.value.original": "model.object.value",
    "model.probe.parametrizations.value.original": "model.probe.value",
    "model.moves_px": "model.positions.value",
    "model.log_flux": "model.flux.value",
    "model.background": "model.background.value",
}


def migrate_manifest(tree: dict[str, Any]) -> dict[str, Any]:
    if tree["format_version"] == 1:
        tree["corrections"] = tree.pop("extras", ())
        if "history" not in tree["identity"]:  # which is all that a half has
            tree["identity"]["data.descan"] = False
    return tree


def migrate_tensors(saved: dict[str, Tensor], format_version: int) -> dict[str, Tensor]:
    return _from_version_1(saved) if format_version == 1 else saved


def _from_version_1(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    # The guard numbered its copies: object and probe, the engine's buffers, and then the rest of the model.
    of_model = [name for name in saved if name.startswith("model.")]
    watched = [name for name in of_model if "parametrizations" in name]
    watched += [name for name in saved if name.startswith("engine.")]
    watched += [name for name in of_model if "parametrizations" not in name]
    present = _renamed({name: saved[name] for name in watched})
    good = _renamed({name: saved[f"guard.good_{index}"] for index, name in enumerate(watched)})
    unchanged = {name: saved[name] for name in ("tally", "guard.deviances", "guard.setbacks")}
    return present | {f"good.{name}": tensor for name, tensor in good.items()} | unchanged


def _renamed(watched: dict[str, Tensor]) -> dict[str, Tensor]:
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
