"""The tasks, by the name that a saved file gives them."""

import os
from pkgutil import resolve_name
from typing import Any

from polars_deteval.errors import InputError
from polars_deteval.support.forks import require_working_polars

TASKS: dict[str, str] = {
    "detection": "polars_deteval.tasks.detection.evaluation:Evaluation",
    "segmentation": "polars_deteval.tasks.semantic.evaluation:SegmentationEvaluation",
    "panoptic": "polars_deteval.tasks.panoptic.evaluation:PanopticEvaluation",
    "audit": "polars_deteval.tasks.audit.result:Validation",
}
"""Where each task's result class is. It is imported only when a file of that task is opened."""


def load(path: str | os.PathLike[str]) -> Any:
    """The evaluation that was saved at `path`, of whichever task. Nothing is matched again."""
    from polars_deteval import store

    require_working_polars()
    run = store.load(path)
    remedy = "upgrade polars_deteval, or evaluate again"
    if run.task not in TASKS:
        raise InputError(f"{path} is a run of the unknown task {run.task!r}; {remedy}")
    try:
        return resolve_name(TASKS[run.task])._from_saved(run)
    except InputError as error:
        raise InputError(f"{path} can't be opened: {str(error).partition(';')[0]}; {remedy}") from error
