"""Protocols, metrics and error types in words."""

from __future__ import annotations

from polars_deteval.protocols import Protocol, is_voc, metrics_of
from polars_deteval.tasks.semantic.protocol import SegmentationProtocol

ERROR_MEANINGS = {
    "localization": "the right class, but too loose a box",
    "classification": "a good box, but the wrong class",
    "both": "the wrong class and a loose box",
    "duplicate": "a further box on an object already found",
    "background": "a box where there is no object",
    "missed": "an object that was overlooked altogether",
}
_INTERPOLATIONS = {
    "101-point": "the mean of the precision envelope at 101 recalls",
    "11-point": "the mean of the precision envelope at 11 recalls",
    "all-points": "the area under the precision envelope",
    "raw": "the area under the precision-recall curve, with no envelope",
}
_SIZES = {"s": "small objects", "m": "medium objects", "l": "large objects"}
_PIXEL_METRICS = {
    "mIoU": "mean class IoU",
    "PA": "pixel accuracy",
    "MPA": "mean class accuracy",
    "FWIoU": "IoU weighted by area",
    "Dice": "mean class Dice",
}


def _thresholds(protocol: Protocol) -> str:
    first, *rest = protocol.iou_thresholds
    if protocol.iou_thresholds == Protocol.named("coco").iou_thresholds:
        return "0.5 to 0.95"
    return ", ".join(f"{threshold:g}" for threshold in (first, *rest))


def metric_meanings(protocol: Protocol | SegmentationProtocol) -> dict[str, str]:
    """A few words for each metric."""
    if isinstance(protocol, SegmentationProtocol):
        return _PIXEL_METRICS
    if not protocol.iou_thresholds:
        return {"CPM": "mean sensitivity at 1/8 to 8 false positives a scan"}
    meanings = {}
    for metric in metrics_of(protocol):
        top = metric.top or protocol.max_detections
        if metric.size != "all":
            meanings[metric.name] = _SIZES[metric.size]
        elif metric.kind == "recall":
            meanings[metric.name] = f"recall, top {top}" if top else "recall"
        else:
            meanings[metric.name] = f"IoU {metric.iou_threshold or _thresholds(protocol)}"
    return meanings


def _points(protocol: Protocol) -> list[str]:
    cap = protocol.max_detections
    return [
        "A detection hits a nodule if it lies within the nodule's radius. The best-scored hit is the true "
        "positive; further hits, and detections on excluded findings, are ignored.",
        *([f"At most {cap:,} detections count in each scan."] if cap else []),
        "CPM is the mean sensitivity at 1/8, 1/4, 1/2, 1, 2, 4 and 8 false positives a scan, "
        "over all listed scans.",
    ]


def _boxes(protocol: Protocol) -> list[str]:
    several, cap = len(protocol.iou_thresholds) > 1, protocol.max_detections
    needed = f"at {'each' if several else 'an'} IoU threshold {'of ' * (not several)}"
    needed += f"({_thresholds(protocol)})" if several else _thresholds(protocol)
    if is_voc(protocol):
        rule = f"looks only at the object that it overlaps most, {needed}. Corners are inclusive pixels."
    else:
        rule = f"takes the free object that it overlaps most, {needed}. Detections on crowds are ignored."
    over = (
        "with all classes on one curve"
        if protocol.average == "pooled"
        else "averaged over the classes that have truth"
    )
    sentences = [
        f"In order of score, each detection {rule}",
        *([f"At most {cap:,} detections count for each image and class."] if cap else []),
        f"AP is {_INTERPOLATIONS[protocol.interpolation]}, {over}{', and over the thresholds' * several}.",
    ]
    return sentences + ["Small objects cover up to 32² pixels, and large ones from 96²."] * (
        protocol.name == "coco"
    )


def protocol_in_words(protocol: Protocol | SegmentationProtocol) -> str:
    """How the numbers were made, for a reader who doesn't know the protocol's name."""
    if isinstance(protocol, SegmentationProtocol):
        void = "negative" if protocol.ignore_label is None else f"{protocol.ignore_label} or negative"
        sentences = [
            "The pixels of all images go into one confusion matrix. A class's IoU is its right pixels over "
            "those that either side gives it, and a class on neither side stays out of the means.",
            f"A pixel whose truth is {void} counts nowhere.",
        ]
        if protocol.exclude:
            sentences.append(f"Classes left out of the means, but not of PA: {', '.join(protocol.exclude)}.")
        if protocol.remap:
            sentences.append(
                f"Truth values were changed first: {', '.join(f'{a} to {b}' for a, b in protocol.remap)}."
            )
        return " ".join(sentences)
    sentences = _boxes(protocol) if protocol.iou_thresholds else _points(protocol)
    if protocol.class_agnostic:
        sentences.append("All classes are treated as one.")
    if protocol.ignore_labels:
        sentences.append(f"These labels mark regions to ignore: {', '.join(protocol.ignore_labels)}.")
    if protocol.count_ignored:
        sentences.append("Objects marked as ignored or difficult count like any other.")
    return " ".join(sentences)
