"""Tells a second pass over the images from the repeats that one honest pass has.

A distributed sampler repeats a few images, and a still camera gives many frames the same targets.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import groupby

from polars_deteval.tasks.detection.training.batches import ImageObjects

_FEWEST_IN_ORDER = 3
_FEWEST_SHUFFLED = 8
"""So many different targets must come again before that is taken for more than chance."""


def _restart(keys: Sequence[Hashable], fewest: int) -> set[Hashable]:
    """The keys of an opening stretch that comes again at once and in order, if it has `fewest` or more."""
    seen: set[Hashable] = set()
    for length, key in enumerate(keys[: len(keys) // 2], 1):
        seen.add(key)
        if len(seen) >= fewest and all(keys[n] == keys[length + n] for n in range(length)):
            return seen
    return set()


def _repeated_ids(ids: Sequence[Hashable]) -> set[Hashable]:
    counts = Counter(ids)
    repeated = {key for key, count in counts.items() if count > 1}
    return repeated if 2 * len(repeated) > len(counts) else _restart(ids, 2)


def _repeated_targets(targets: Sequence[Hashable]) -> set[Hashable]:
    """Epochs repeat most targets equally often. Neighbours that are alike count as one."""
    stretches = [key for key, _ in groupby(targets)]
    counts = Counter(stretches)
    for times, how_many in Counter(counts.values()).most_common(1):
        if times > 1 and how_many >= _FEWEST_SHUFFLED and 2 * how_many > len(counts):
            return {key for key, count in counts.items() if count > 1}
    return _restart(stretches, _FEWEST_IN_ORDER)


def stale_images(images: Sequence[tuple[ImageObjects, ImageObjects]]) -> list[int]:
    """Given each image's targets and predictions, the places of those that a later pass predicted anew.

    Without ids, images are known by their targets, and an empty target says nothing.
    """
    keys: dict[int, Hashable]
    if all("image_id" in targets.image for targets, _ in images):
        keys = {place: targets.image["image_id"] for place, (targets, _) in enumerate(images)}
        repeated = _repeated_ids(list(keys.values()))
    else:
        keys = {place: targets.fingerprint() for place, (targets, _) in enumerate(images) if targets.count}
        repeated = _repeated_targets(list(keys.values()))
    firsts: dict[Hashable, int] = {}
    stale = set()
    for place, key in keys.items():
        first = firsts.setdefault(key, place)
        if key in repeated and first != place and not images[first][1].is_close_to(images[place][1]):
            stale.add(first)
    return sorted(stale)
