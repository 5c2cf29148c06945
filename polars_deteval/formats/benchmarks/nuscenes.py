"""nuScenes: the JSON tables of a version, such as v1.0-trainval, and a file of detection results."""

import glob
import re
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import msgspec
import polars as pl

from polars_deteval.formats.base import Probe
from polars_deteval.formats.coco import NUSCENES_RESULTS
from polars_deteval.formats.parsing.files import parse_json, record
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.geometry.parsing.lists import NUMBERS
from polars_deteval.protocols.benchmarks.nuscenes import RANGES
from polars_deteval.support.database.connection import connect
from polars_deteval.support.threads import in_threads

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CLASSES = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "bicycle", "motorcycle")},
    **dict.fromkeys(("vehicle.bus.bendy", "vehicle.bus.rigid"), "bus"),
    "vehicle.construction": "construction_vehicle",
    **{
        f"human.pedestrian.{kind}": "pedestrian"
        for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
}
_ATTRIBUTES = [
    *("", "vehicle.moving", "vehicle.parked", "vehicle.stopped", "cycle.with_rider", "cycle.without_rider"),
    *("pedestrian.moving", "pedestrian.standing", "pedestrian.sitting_lying_down"),
]
_LENGTHS = {"translation": 3, "size": 3, "rotation": 4, "velocity": 2}
_RESULT = pl.Struct(
    dict.fromkeys(_LENGTHS, NUMBERS)
    | dict.fromkeys(("sample_token", "detection_name", "attribute_name"), pl.String())
    | {"detection_score": pl.Float64()}
)
_SAMPLES_AT_ONCE = 16
_LONGEST_GAP = 1.5
"""The seconds to a neighbouring annotation, beyond which it gives no velocity."""


def _item(column: str, place: int) -> pl.Expr:
    return pl.col(column).list.get(place, null_on_oob=True)


def _yaw() -> pl.Expr:
    """The heading of the x axis under the quaternion `rotation`."""
    w, x, y, z = (_item("rotation", place) for place in range(4))
    return pl.arctan2(2 * (x * y + w * z), w * w + x * x - y * y - z * z)


def _box() -> pl.Expr:
    """A `size` has the width first."""
    sizes = (_item("size", place) for place in (1, 0, 2))
    return pl.concat_arr(*(_item("translation", axis) for axis in range(3)), *sizes, _yaw()).cast(NUMBERS)


def _versions(probe: Probe) -> list[Path]:
    """The folder of tables that the source is, or else those in it."""
    if not probe.is_folder:
        return []
    found = [*probe.path.glob("sample_annotation.json")] or probe.path.glob("*/sample_annotation.json")
    return sorted(file.parent for file in found)


def recognise(probe: Probe) -> bool:
    if isinstance(probe.source, Mapping):
        return isinstance(probe.source.get("results"), Mapping)
    return bool(_versions(probe) or NUSCENES_RESULTS.match(probe.head))


def read(probe: Probe) -> Side:
    reading = probe.reading
    if probe.is_folder != (reading.role != "detections"):
        raise reading.error(
            f"is not nuScenes' {'results' if probe.is_folder else 'truth'}",
            "give the folder of tables, such as v1.0-trainval, and then the JSON file of results",
        )
    if not probe.is_folder:
        return _results(probe)
    if len(versions := _versions(probe)) != 1:
        names = " or ".join(version.name for version in versions) or "v1.0-trainval"
        raise reading.error(
            f"holds {len(versions)} versions of nuScenes' tables", f"give one, such as {names}"
        )
    for file in sorted(versions[0].glob("[!.]*.json")):
        record(file, reading)
    with connect() as database:
        tables = _Version(versions[0], database, reading)
        samples = tables.samples()
        objects = tables.annotations(samples)
    racks = objects.filter(category="static_object.bicycle_rack").select(
        "image_id", bicycle_racks=pl.concat_list("translation", "size", "rotation")
    )
    racks = racks.group_by("image_id").agg("bicycle_racks")
    images = samples.drop("timestamp").join(racks, on="image_id", how="left", maintain_order="left")
    objects = objects.filter(pl.col("category").is_in(list(_CLASSES))).select(
        *("id", "image_id", "attribute", "visibility", "num_lidar_pts", "num_radar_pts", "^velocity_.$"),
        label=pl.col("category").replace(_CLASSES),
        box3d=_box(),
    )
    return Side(objects, images, pl.DataFrame({"label": list(RANGES)}))


class _Version:
    """A version's tables. Some are gigabytes, so DuckDB streams them, and only what is needed is kept."""

    def __init__(self, folder: Path, database: "DuckDBPyConnection", reading: Reading) -> None:
        self._folder, self._database, self._reading = folder, database, reading

    def _error(self, name: str, cause: str) -> Exception:
        remedy = "give nuScenes' tables whole, as they were downloaded"
        return self._reading.error(cause, remedy, file=self._folder / f"{name}.json")

    def _table(
        self, name: str, /, *texts: str, where: str = "true", among: Any = (), **typed: str
    ) -> pl.DataFrame:
        """Its `token` and these fields. The condition may name the list `$among`."""
        import duckdb

        path = self._folder / f"{name}.json"
        if not path.is_file():
            raise self._error(name, "is missing")
        columns = dict.fromkeys(("token", *texts), "varchar") | typed
        query = f"from read_json($path, format = 'array', columns = {columns}) where {where}"
        given = {"path": glob.escape(str(path))} | ({"among": among} if "$among" in where else {})
        try:
            rows = pl.DataFrame(self._database.sql(query, params=given))
        except duckdb.Error as error:
            raise self._error(name, f"can't be read ({str(error)[:300]})") from None
        for column in rows:
            if column.has_nulls():
                raise self._error(name, f"has a record with no {column.name}")
            if column.name in _LENGTHS and (column.list.len() != _LENGTHS[column.name]).any():
                raise self._error(name, f"has a {column.name} that is not {_LENGTHS[column.name]} numbers")
        return rows

    def _looked_up(self, tokens: pl.Series, rows: pl.DataFrame, name: str) -> pl.DataFrame:
        """For each token, its row of the table `name`. An empty token has a row of nulls."""
        places = rows.select("token").with_row_index("place").unique("token")
        place = tokens.to_frame("token").join(places, on="token", how="left", maintain_order="left")["place"]
        if len(unknown := tokens.filter(place.is_null() & (tokens != ""))):
            raise self._error(name, f"has no record for the token {unknown[0]!r}")
        return rows[place]

    def _linked(self, tokens: pl.Series, name: str, *texts: str) -> pl.DataFrame:
        return self._looked_up(tokens, self._table(name, *texts), name)

    def samples(self) -> pl.DataFrame:
        """Each one's scene, and the vehicle's pose at its lidar's key frame."""
        samples = self._table("sample", "scene_token", timestamp="bigint")
        scenes = self._linked(samples["scene_token"], "scene", "name", "description", "log_token")
        links = "sample_token", "ego_pose_token", "calibrated_sensor_token"
        frames = self._table("sample_data", *links, is_key_frame="boolean", where="is_key_frame")
        sensors = self._linked(frames["calibrated_sensor_token"], "calibrated_sensor", "sensor_token")
        channels = self._linked(sensors["sensor_token"], "sensor", "channel")["channel"]
        frames = frames.filter(channels == "LIDAR_TOP")
        frames = self._looked_up(samples["token"], frames.with_columns(token="sample_token"), "sample_data")
        tokens, pose = frames["ego_pose_token"], {"translation": "double[]", "rotation": "double[]"}
        poses = self._table(
            "ego_pose", where="token in (select unnest($among::varchar[]))", among=tokens.to_list(), **pose
        )
        return (
            self._looked_up(tokens, poses, "ego_pose")
            .select(
                image_id=samples["token"],
                scene=scenes["name"],
                description=scenes["description"],
                location=self._linked(scenes["log_token"], "log", "location")["location"],
                timestamp=samples["timestamp"],
                ego=pl.struct(x=_item("translation", 0), y=_item("translation", 1), yaw=_yaw()),
            )
            .sort("scene", "timestamp", maintain_order=True)
        )

    def annotations(self, samples: pl.DataFrame) -> pl.DataFrame:
        """A velocity is measured from the previous annotation to the next. Its own stands in for either."""
        rows = self._table(
            *("sample_annotation", "sample_token", "instance_token", "visibility_token", "prev", "next"),
            **dict.fromkeys(("translation", "size", "rotation"), "double[]"),
            **{"attribute_tokens": "varchar[]", "num_lidar_pts": "bigint", "num_radar_pts": "bigint"},
        )
        if (rows["attribute_tokens"].list.len() > 1).any():
            raise self._error("sample_annotation", "has an object with several attributes")
        times = self._looked_up(rows["sample_token"], samples.select("timestamp", token="image_id"), "sample")
        track = rows.select(
            "token", x=_item("translation", 0), y=_item("translation", 1), t=times["timestamp"] * 1e-6
        )
        ends = (rows[end].zip_with(rows[end] != "", rows["token"]) for end in ("prev", "next"))
        first, last = (self._looked_up(end, track, "sample_annotation").drop("token") for end in ends)
        moved, neighbours = last - first, (rows["prev"] != "").cast(pl.Int64) + (rows["next"] != "")
        is_known = (neighbours > 0) & (moved["t"] <= _LONGEST_GAP * neighbours)
        instances = self._linked(rows["instance_token"], "instance", "category_token")
        return rows.select(
            *("translation", "size", "rotation", "num_lidar_pts", "num_radar_pts"),
            id="token",
            image_id="sample_token",
            visibility="visibility_token",
            category=self._linked(instances["category_token"], "category", "name")["name"],
            attribute=self._linked(rows["attribute_tokens"].list.first(), "attribute", "name")["name"],
            **{f"velocity_{axis}": pl.when(is_known).then(moved[axis] / moved["t"]) for axis in "xy"},
        )


class _Results(TypedDict):
    results: dict[str, msgspec.Raw]


def _results(probe: Probe) -> Side:
    reading, document = probe.reading, probe.source
    if not probe.in_memory:
        data = probe.data
        if b"N" in data:  # Python writes NaN for an unknown velocity. One letter is far quicker to look for.
            data = re.sub(rb"NaN(?=\s*[,\]}])", b"null", data)
        document = parse_json(data, reading, shape=_Results)
    with reading.malformed("is not nuScenes' results", "give {'results': {sample_token: [box, ...]}}"):
        results = document["results"]
        samples = [{"image_id": token, "boxes": boxes} for token, boxes in results.items()]
        batches = [samples[n : n + _SAMPLES_AT_ONCE] for n in range(0, len(samples), _SAMPLES_AT_ONCE)]
        objects = pl.concat(
            in_threads(lambda batch: _boxes(batch, reading), batches or [[]], "Reading results")
        )
    return Side(objects, pl.DataFrame({"image_id": list(results)}, {"image_id": pl.String}))


def _boxes(samples: list[dict[str, Any]], reading: Reading) -> pl.DataFrame:
    schema = pl.Schema({"image_id": pl.String(), "boxes": pl.List(_RESULT)})
    try:
        rows = pl.read_json(BytesIO(msgspec.json.encode(samples)), schema=schema)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"a field is of the wrong type: {str(error).splitlines()[0]}") from None
    rows = rows.explode("boxes", empty_as_null=False).unnest("boxes")
    requirements = {
        **{f"a {name} of {n} numbers": pl.col(name).list.len() == n for name, n in _LENGTHS.items()},
        "one of nuScenes' ten classes as detection_name": pl.col("detection_name").is_in(list(RANGES)),
        "its sample's token as sample_token": pl.col("sample_token") == pl.col("image_id"),
        "one of nuScenes' attributes, or '', as attribute_name": pl.col("attribute_name").is_in(_ATTRIBUTES),
    }
    for holds in rows.select(**requirements):
        if not holds.all(ignore_nulls=False):
            sample = rows["image_id"].filter(~holds.fill_null(False))[0]
            raise reading.error(
                f"a box of the sample {sample} lacks {holds.name}", "write each box as for a submission"
            )
    return rows.select(
        "image_id",
        label="detection_name",
        box3d=_box(),
        score="detection_score",
        attribute=pl.col("attribute_name").replace("", None),
        velocity_x=_item("velocity", 0),
        velocity_y=_item("velocity", 1),
    )
