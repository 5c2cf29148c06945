"""The view of a task whose cases are parts of label maps, which are read again from their files."""

from collections.abc import Iterable
from typing import Any

import polars as pl
from numpy.typing import NDArray

from polars_deteval.errors import InputError
from polars_deteval.support.threads import in_threads
from polars_deteval.tasks.label_maps.pairing import MapPair
from polars_deteval.tasks.label_maps.scan import ReadMap, read_pair
from polars_deteval.views.blocks import Card, Row, Section, Table
from polars_deteval.views.pictures.maps import LabelMaps, draw_maps
from polars_deteval.views.pictures.shapes import TILE_PIXELS, WHOLE_PIXELS
from polars_deteval.views.report import gallery_blocks
from polars_deteval.views.text import counted
from polars_deteval.views.view import Describe, View

WORST_IMAGES = 12
NO_CLASS = -1


class LabelMapView(View):
    tiles_per_page = 8

    @property
    def sources(self) -> dict[str, str]:
        """The path of each input, by its role."""
        return {source.role: source.name for source in self.run.inputs}

    @property
    def class_names(self) -> dict[int, str]:
        return dict(self.frame("categories").select("category_id", "label").rows())

    def map_files(self, image: Row) -> tuple[Iterable[MapPair], ReadMap]:
        """The pairs of files that may be an image's, and how to read them."""
        raise NotImplementedError

    def if_scored(self, image: Row, truth: NDArray[Any], predicted: NDArray[Any]) -> LabelMaps | None:
        """The maps to draw, if these stored values agree with the run's tables."""
        raise NotImplementedError

    def maps(self, image_id: int | str) -> LabelMaps | str:
        """An image's maps; or the reason that they can't be had.

        A file that has changed is never shown as the one that was scored, and a run that someone sent can't
        put the reader's other files on a page.
        """
        image = self.image(image_id)
        try:
            pairs, read = self.map_files(image)
            for pair in pairs:
                if (arrays := read_pair(pair, read, {})) and (maps := self.if_scored(image, *arrays)):
                    return maps
        except (InputError, OSError):
            return "the label maps are no longer where they were read, or can't be read again"
        return "the label maps have changed or moved since they were scored"

    def pixels_of(self, case: Row, maps: LabelMaps) -> Any:
        """Which pixels a case is about."""
        raise NotImplementedError

    def draw(self, cases: pl.DataFrame, *, whole: bool = False, href: str | None = None) -> list[Card]:
        """A tile marks the wrong pixels of its own case, and the whole image all of them."""
        # The explorer can zoom in, and a notebook has the three maps side by side.
        pixels = (WHOLE_PIXELS if href else WHOLE_PIXELS // 2) if whole else TILE_PIXELS

        def card(case: Row) -> Card:
            if isinstance(maps := self.maps(case["image_id"]), str):
                return Card(problem=maps)
            if not whole and ("outcome" in case or "found_by" in case):
                maps = maps._replace(wrong=maps.wrong & self.pixels_of(case, maps))
            return Card(
                *draw_maps(maps, self.pictures, self.picture_name(self.image(case["image_id"])), pixels)
            )

        return in_threads(card, cases.to_dicts())

    def worst_images(self, worst: pl.DataFrame, lead: str, describe: Describe) -> Section:
        """A table and a gallery of some images. `worst` has their `image_id`, then their first metric."""
        rows = worst.select(self.image_names(worst), pl.exclude("image_id"))
        notes = [f"these are {worst.height} of {counted(self.frame('images').height, 'image')}"]
        headings = {"label": "weakest class", "IoU": "its IoU"}
        table = Table(rows, headings=headings, notes=notes, bar=rows.columns[1])
        return Section("Worst images", lead, [table, *gallery_blocks(self.cards(worst, describe))])
