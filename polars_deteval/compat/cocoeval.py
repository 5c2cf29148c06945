"""The class itself: pycocotools' steps, attributes and printed summary."""

from copy import deepcopy
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import polars as pl

from polars_deteval.compat.arrays import accumulated, labels_by_id, overlaps
from polars_deteval.compat.documents import listed_ids, results_table, tables_of
from polars_deteval.compat.params import GEOMETRIES, Params
from polars_deteval.errors import DetevalError, InputError, require_choice
from polars_deteval.formats.pycocotools import document_of
from polars_deteval.protocols import Protocol, rules_of
from polars_deteval.tasks.detection.api import evaluate_fixed_format
from polars_deteval.tasks.detection.evaluation import Evaluation
from polars_deteval.tasks.detection.task import matcher_of


class _NotOffered(DetevalError, AttributeError):
    """A part of pycocotools' class that has no counterpart."""


def _not_offered(name: str, instead: str) -> property:
    def refuse(*_: object) -> NoReturn:
        raise _NotOffered(f"polars_deteval's COCOeval has no {name}", instead)

    return property(refuse, refuse)


class _Line(NamedTuple):
    """One of `stats`."""

    kind: str
    cap: int
    iou: float | None = None
    area: str = "all"


def _lines(params: Params) -> list[_Line]:
    caps = list(params.maxDets)
    if params.iouType == "keypoints":
        cap = 20 if 20 in caps else caps[-1]
        parts = [(None, "all"), (0.5, "all"), (0.75, "all"), (None, "medium"), (None, "large")]
        return [_Line(kind, cap, *part) for kind in ("precision", "recall") for part in parts]
    few, some, most = (*caps, caps[-1], caps[-1])[:3]
    return [
        _Line("precision", 100 if 100 in caps else most),  # pycocotools gives -1 without a cap of 100
        *(_Line("precision", most, iou) for iou in (0.5, 0.75)),
        *(_Line("precision", most, area=area) for area in ("small", "medium", "large")),
        *(_Line("recall", cap) for cap in (few, some, most)),
        *(_Line("recall", most, area=area) for area in ("small", "medium", "large")),
    ]


class COCOeval:
    """Takes pycocotools' `COCO` objects. Call `evaluate`, `accumulate` and `summarize`, as with its own.

    `evaluation` is then the `Evaluation`, with its slices, errors and findings.
    `kpt_oks_sigmas` sets the parameter of that name, as in faster-coco-eval.

    >>> from pycocotools.coco import COCO
    >>> truth, found = COCO(), COCO()
    >>> box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}
    >>> truth.dataset = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [box]}
    >>> found.dataset = {"annotations": [box | {"score": 0.9}]}
    >>> evaluator = COCOeval(truth, found, "bbox")
    >>> evaluator.evaluate()
    >>> evaluator.evaluation.metrics["AP"]
    1.0
    """

    evalImgs = _not_offered("evalImgs", "see .evaluation.matches, or gather ranks with compat.CocoEvaluator")
    computeIoU = _not_offered("computeIoU", "see .ious")
    computeOks = _not_offered("computeOks", "see .ious")
    evaluateImg = _not_offered("evaluateImg", "see .evaluation.matches")
    _prepare = _not_offered("_prepare", "call evaluate(), or score batches with compat.CocoEvaluator")
    _paramsEval = _not_offered("_paramsEval", "see .params, or gather ranks with compat.CocoEvaluator")
    _gts = _not_offered("_gts", "see .evaluation.annotations")
    _dts = _not_offered("_dts", "see .evaluation.detections")

    def __init__(
        self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm", *, kpt_oks_sigmas: Any = None
    ) -> None:
        self.cocoGt, self.cocoDt, self.params = cocoGt, cocoDt, Params(iouType or "segm")
        if kpt_oks_sigmas is not None:
            self.params.kpt_oks_sigmas = np.array(kpt_oks_sigmas)
        self.eval: dict[str, Any] = {}
        self.stats: Any = []
        self._run: tuple[Evaluation, Params] | None = None
        if cocoGt is not None:
            truth = document_of(cocoGt)
            self.params.imgIds = sorted(set(listed_ids(truth["images"])))
            self.params.catIds = sorted(set(listed_ids(truth["categories"])))

    def _evaluated(self) -> tuple[Evaluation, Params]:
        if self._run is None:
            raise InputError("nothing was evaluated yet", "call evaluate() first")
        return self._run

    @property
    def evaluation(self) -> Evaluation:
        """The run that `evaluate()` made."""
        return self._evaluated()[0]

    @cached_property
    def ious(self) -> dict[tuple[Any, Any], Any]:
        """By image id and category id, the overlaps of its detections, best first, with its objects."""
        return overlaps(*self._run) if self._run else {}

    def evaluate(self) -> None:
        """Validate and match, under `params`. Findings that rest on evidence are logged as warnings."""
        params = self.params
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
        require_choice("iouType", params.iouType, GEOMETRIES)
        self._score(results_table(self.cocoDt, params.iouType))

    def _score(self, results: pl.DataFrame) -> None:
        params = self.params
        params.imgIds, params.catIds = (np.unique(ids).tolist() for ids in (params.imgIds, params.catIds))
        params.maxDets = sorted(params.maxDets)
        options: dict[str, Any] = {
            "geometry": GEOMETRIES[params.iouType],
            "max_detections": params.maxDets[-1],
            "class_agnostic": not params.useCats,
        }
        if tuple(params.iouThrs) != rules_of(Protocol.named("coco")).preset_cutoffs:
            options["iou_thresholds"] = list(map(float, params.iouThrs))
        if params.iouType == "keypoints":
            options["sigmas"] = list(map(float, params.kpt_oks_sigmas))
        tables = tables_of(self.cocoGt, results, params)
        evaluation = evaluate_fixed_format(tables, None, allow=["known_label"], **options)
        self._run, self.eval = (evaluation, deepcopy(params)), {}
        vars(self).pop("ious", None)

    def accumulate(self, p: Params | None = None) -> None:
        """Fill `eval` with the arrays `precision`, `recall` and `scores`, under `p` or else `params`."""
        run, evaluated = self._evaluated()
        params = p or self.params
        for name in ("imgIds", "iouThrs", "useCats"):
            if not np.array_equal(getattr(params, name), getattr(evaluated, name)):
                raise InputError(f"params.{name} has changed since evaluate()", "call evaluate() again")
        if max(params.maxDets) > evaluated.maxDets[-1]:
            raise InputError("params.maxDets has grown since evaluate()", "call evaluate() again")
        classes = np.asarray(params.catIds).tolist() if params.useCats else [-1]
        labels = list(map(labels_by_id(run, evaluated).get, classes))
        steps = np.searchsorted(np.unique(params.iouThrs), params.iouThrs).tolist()
        arrays = accumulated(matcher_of(run._run), labels, params, steps)
        self.eval = {"params": params, "date": datetime.now().strftime("%Y-%m-%d %H:%M:%S"), **arrays}

    def summarize(self) -> None:
        """Print the summary, and keep its numbers in `stats`. One with nothing to measure it on is -1."""
        if not self.eval:
            raise InputError("nothing was accumulated yet", "call accumulate() first")
        self.stats = np.array([self._printed(line) for line in _lines(self.params)])

    def _printed(self, line: _Line) -> float:
        params, values = self.params, self.eval[line.kind]
        thresholds = np.asarray(params.iouThrs)
        if line.iou is not None:
            values = values[thresholds == line.iou]
        values = values[..., np.equal(params.maxDets, line.cap)]
        values = values[..., np.asarray(params.areaRngLbl) == line.area, :]
        mean = float(values[values > -1].mean()) if (values > -1).any() else -1.0
        title = f"Average {line.kind.capitalize():<10} (A{line.kind[0].upper()})"
        iou = f"{thresholds[0]:.2f}:{thresholds[-1]:.2f}" if line.iou is None else f"{line.iou:.2f}"
        print(f" {title} @[ IoU={iou:<9} | area={line.area:>6} | maxDets={line.cap:>3} ] = {mean:.3f}")
        return mean
