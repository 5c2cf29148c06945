"""From a fully convolutional network to a detections table: layer geometry, and decoding of dense heads."""

from polars_deteval.heads.decoding import Spec, decode
from polars_deteval.heads.layers import dense_to_conv, geometry

__all__ = ["Spec", "decode", "dense_to_conv", "geometry"]
