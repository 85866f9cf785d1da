"""What a search may change in a design: dotted keys with plain values, as the summary lists them.

The keys of `train_conf` reach every stage that they suit, whatever the stages state themselves.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from ptyrecon.design.overrides import assign, merged, without_empty_values
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage, TrainConf
from ptyrecon.design.validation import validate
from ptyrecon.messages import InputError

Change = dict[str, Any]

REFINE = "train_conf.refine"  # these are added
REGULARIZE = "train_conf.regularize"
# These two are of the last stage.
EPOCHS = "train_conf.epochs"
ENGINE = "train_conf.engine"
SCAN_ORDER = "data.scan_order"
CHIP_GAPS = "data.chip_gaps"
OUTLYING_FRAMES = "data.outliers.frames"
OUTLYING_PIXELS = "data.outliers.pixels"
# These list frames, and so say nothing of another scan.
OF_ONE_SCAN = (OUTLYING_FRAMES, "data.extra_frames", "data.lost_frames")


def joined(*changes: Mapping[str, Any]) -> Change:
    """One after another."""
    total: Change = {}
    for change in changes:
        refined = [*total.get(REFINE, ()), *change.get(REFINE, ())]
        total |= {**change, REFINE: sorted(set(refined))} if refined else change
    return dict(sorted(total.items()))


def with_stages(design: DesignValues, stages: Sequence[Stage]) -> DesignValues:
    return design.model_copy(update={"train_conf": TrainConf(stages=tuple(stages))})


def changed(design: DesignValues, change: Mapping[str, Any]) -> DesignValues:
    """Raises InputError if the design has no place for the change."""
    tree = design.as_written()
    stages = tree["train_conf"]["stages"]
    of_object = [stage for stage in stages if "object" in stage["refine"] and stage["engine"] != "dm"]
    for key, value in change.items():
        if key in (REFINE, REGULARIZE) and not of_object:
            raise InputError("no stage can take it.", key)
        if key == REFINE:
            for stage in of_object:
                stage["refine"] = list(dict.fromkeys([*stage["refine"], *value]))
        elif key == REGULARIZE:
            for stage in of_object:
                stage["regularize"] = merged(stage["regularize"], value)
        elif key == EPOCHS:
            stages[-1] |= {"epochs": value, "decay_epochs": None, "stop_early": False}
        elif key == ENGINE:
            stages[-1]["engine"] = value
        else:
            assign(tree, key, value)
    return validate(without_empty_values(tree))


def advice_for(change: Mapping[str, Any]) -> str:
    """What a user would do to make the change, in lower case."""
    steps = [
        f"set {key}: {yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]}"
        for key, value in change.items()
        if key != REFINE
    ]
    if REFINE in change:
        steps.append(f"add {' and '.join(change[REFINE])} to {REFINE}")
    return ", and ".join(steps)
