import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_deteval import heads
from polars_deteval.errors import InputError

SPEC = heads.Spec(
    stride=8,
    labels=["car", "bus", "tram"],
    boxes="anchor-offsets",
    anchors=[(16, 16), (32, 16), (16, 32)],
    scores="softmax",
)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def reference(output, spec):
    """Decodes a (channels, rows, columns) map one number at a time."""
    for row, column in np.ndindex(output.shape[1:]):
        channels = iter(output[:, row, column])
        for anchor in spec.anchors or [None]:
            counts = {"box": 4, "objectness": 1, "classes": len(spec.labels) + (spec.scores == "softmax")}
            block = {part: [next(channels) for _ in range(counts[part])] for part in spec.order}
            if spec.scores == "softmax":
                scores = [math.exp(x) / sum(map(math.exp, block["classes"])) for x in block["classes"]]
                scores.pop(0 if spec.background == "first" else -1)
            else:
                scores = [sigmoid(x) for x in block["classes"]]
            score = max(scores) * (sigmoid(block["objectness"][0]) if "objectness" in block else 1)
            a, b, c, d = (code * factor for code, factor in zip(block["box"], spec.box_scale, strict=True))
            s = spec.stride
            cx, cy = (column + 0.5) * s, (row + 0.5) * s
            if anchor is None:
                box = (cx - a * s, cy - b * s, (a + c) * s, (b + d) * s)
            else:
                w, h = anchor[0] * math.exp(c), anchor[1] * math.exp(d)
                if spec.boxes == "cell-offsets":
                    cx, cy = (column + sigmoid(a)) * s, (row + sigmoid(b)) * s
                else:
                    cx, cy = cx + a * anchor[0], cy + b * anchor[1]
                box = (cx - w / 2, cy - h / 2, w, h)
            yield spec.labels[scores.index(max(scores))], (*box, score)


@given(
    boxes=st.sampled_from(["anchor-offsets", "cell-offsets", "side-distances"]),
    scores=st.sampled_from(["sigmoid", "softmax"]),
    order=st.permutations(["box", "classes"]) | st.permutations(["box", "classes", "objectness"]),
    background=st.sampled_from(["first", "last"]),
    channel_axis=st.sampled_from(["first", "last"]),
    box_scale=st.sampled_from([(1, 1, 1, 1), (0.1, 0.1, 0.2, 0.2)]),
)
def test_decoding_agrees_with_a_plain_reference(**options):
    anchors = () if options["boxes"] == "side-distances" else SPEC.anchors
    spec = dataclasses.replace(SPEC, anchors=anchors, **options)
    output = np.random.default_rng(0).normal(size=(spec.channels, 2, 3))
    decoded = heads.decode(output if spec.channel_axis == "first" else output.transpose(1, 2, 0), spec)
    labels, numbers = zip(*reference(output, spec), strict=True)
    assert decoded["label"].to_list() == list(labels)
    np.testing.assert_allclose(decoded.select(*"xywh", "score").to_numpy(), numbers, atol=1e-12)


def test_worked_head_has_24_channels_and_48_boxes():
    decoded = heads.decode(np.zeros((24, 4, 4), np.float32), SPEC)
    assert decoded.height == 48
    assert decoded.row(1) == (0, "car", -12.0, -4.0, 32.0, 16.0, 0.25)


def test_a_wrong_channel_count_shows_the_arithmetic():
    with pytest.raises(InputError, match=r"21 channels.* 3 per site x \(4 box \+ 3 classes \+ 1 back.*= 24"):
        heads.decode(np.zeros((21, 4, 4)), SPEC)


def test_a_batch_is_named_and_cut_by_score_but_keeps_nan():
    output = np.zeros((2, 24, 4, 4))
    output[:, 4::8] = 1000
    output[0, 5, 0, 0] = np.nan
    output[1, 6, 2, 3] = 2000
    decoded = heads.decode(output, SPEC, image_ids=["a", "b"], min_score=0.5)
    assert math.isnan(decoded["score"][0])
    assert decoded.rows()[1:] == [("b", "bus", 20.0, 12.0, 16.0, 16.0, 1.0)]
    with pytest.raises(InputError, match="2 images, but image_ids has 1"):
        heads.decode(output, SPEC, image_ids=["a"])


def test_a_spec_is_frozen():
    assert hash(SPEC) == hash(dataclasses.replace(SPEC, anchors=np.array(SPEC.anchors)))
    with pytest.raises(dataclasses.FrozenInstanceError):
        SPEC.stride = 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"anchors": ()}, "needs anchors"),
        ({"anchors": (16, 16)}, r"list of \(width, height\)"),
        ({"anchors": [(0, 16)]}, "above 0"),
        ({"boxes": "side-distances"}, "takes no anchors"),
        ({"scores": "tanh"}, "sigmoid, softmax"),
        ({"order": ["box"]}, "once each"),
        ({"labels": 80}, "name of each class"),
        ({"stride": 0}, "stride is 0"),
        ({"box_scale": (0.1, 0.2)}, "4 box channels"),
    ],
)
def test_a_senseless_spec_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(SPEC, **change)


def test_labels_by_number_are_not_read_as_their_numbers():
    with pytest.raises(InputError, match="a list with the name"):
        dataclasses.replace(SPEC, labels={0: "car", 1: "bus", 2: "tram"})


@pytest.mark.parametrize(
    ("output", "options", "remedy"),
    [
        ([np.zeros((24, 2, 2)), np.zeros((24, 1, 1))], {}, "each pyramid level"),
        (np.zeros((24, 1, 1)), {"image_ids": "frame"}, "give a list"),
        (np.zeros((24, 1, 1)), {"image_ids": 7}, "give a list"),
        (np.zeros((24, 1, 1)), {"min_score": None}, "give a number"),
    ],
)
def test_a_slip_in_the_arguments_gets_its_remedy(output, options, remedy):
    with pytest.raises(InputError, match=remedy):
        heads.decode(output, SPEC, **options)
