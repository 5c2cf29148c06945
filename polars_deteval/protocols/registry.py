"""The protocols, by name."""

from polars_deteval.protocols.coco import COCO
from polars_deteval.protocols.luna16 import LUNA16
from polars_deteval.protocols.rules import Rules
from polars_deteval.protocols.voc import VOC07, VOC12

PROTOCOLS: dict[str, Rules] = {"coco": COCO, "voc07": VOC07, "voc12": VOC12, "luna16": LUNA16}
