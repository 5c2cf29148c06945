"""Tracks from any source, and the faults that they come with."""

import shutil

import polars as pl
import pytest

import polars_deteval as de
from tests.oracles import close
from tests.tasks.tracking.scenes import as_mot, switching, walkers, write_mot

TRUTH = walkers()
FOUND = switching(TRUTH)
FRAME, TRACK = pl.col("frame"), pl.col("track_id")
# Number 2 has three ids, each for a third of its 30 frames.
EXPECTED = {"HOTA": (7 / 9) ** 0.5, "MOTA": 88 / 90, "IDF1": 7 / 9, "IDSW": 2}


def scores(*sides, **options):
    metrics = de.evaluate_tracking(*sides, **options).metrics
    return {name: metrics[name] for name in EXPECTED}


def mot(folder, name="walk", kind=1, extra=(), found=FOUND):
    truth = [*as_mot(TRUTH, (1, kind, 1)), *extra]
    return write_mot(folder, {name: (30, truth, as_mot(found, (0.9, -1, -1, -1)))})


def refusal(*sides, **options):
    with pytest.raises(de.ValidationError) as raised:
        de.evaluate_tracking(*sides, **options)
    return dict(raised.value.findings.filter(severity="critical").select("rule", "message").rows())


def test_tables_under_other_names_and_with_text_for_ids():
    truth = TRUTH.rename({"sequence": "Video", "frame": "frame_id", "track_id": "id"})
    found = FOUND.select(pl.exclude("track_id"), who="t" + TRACK.cast(pl.String)).reverse()
    assert scores(truth, found, columns={"who": "track_id"}) == close(EXPECTED)


def test_the_id_of_the_only_track_is_not_taken_for_metadata_of_its_frames():
    only = TRUTH.filter(TRACK == 1)
    run = de.evaluate_tracking(only, only)
    assert "track_id" not in run.images.collect_schema()
    assert run.metrics["HOTA"] == 1


def test_coco_with_track_ids():
    images = [{"id": 100 - n, "video_id": 1, "frame_id": n, "file_name": f"{n}.jpg"} for n in range(1, 31)]
    truth, found = (
        rows.select(TRACK, image_id=100 - FRAME, category_id=1, bbox=pl.concat_list(*"xywh")).to_dicts()
        for rows in (TRUTH, FOUND)
    )
    document = {"images": images, "annotations": truth, "categories": [{"id": 1, "name": "person"}]}
    assert scores(document, found) == close(EXPECTED)


@pytest.mark.parametrize("score", ["", " 0.8"])
def test_yolo_with_or_without_scores(tmp_path, score):
    for side, rows, between in (("truth", TRUTH, ""), ("found", FOUND, score)):
        (tmp_path / side).mkdir()
        for (frame,), own in rows.group_by("frame"):
            boxes = own.select("track_id", "x", "y").rows()
            lines = [f"0 {x / 1000} {y / 1000} 0.04 0.1{between} {track}\n" for track, x, y in boxes]
            (tmp_path / side / f"walk_{frame}.txt").write_text("".join(lines))
    images = TRUTH.select(file_name=pl.format("walk_{}.jpg", FRAME.unique()), width=1000, height=1000)
    assert scores(tmp_path / "truth", tmp_path / "found", images=images) == close(EXPECTED)


def test_mot_lines_with_spaces_for_commas(tmp_path):
    truth, tracker = mot(tmp_path)
    (tracker / "walk.txt").write_text((tracker / "walk.txt").read_text().replace(",", " "))
    assert scores(truth, tracker) == close(EXPECTED)


def test_cvat_against_mot_files(tmp_path):
    box = '<box frame="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    boxes = pl.format(box, FRAME - 1, "x", "y", pl.col("x") + 40, pl.col("y") + 100).str.join()
    tracks = TRUTH.group_by("track_id").agg(boxes.alias("boxes")).rows()
    text = "".join(f'<track id="{track}" label="person">{own}</track>' for track, own in tracks)
    meta = "<meta><task><start_frame>0</start_frame><stop_frame>29</stop_frame></task></meta>"
    (truth := tmp_path / "annotations.xml").write_text(f"<annotations>{meta}{text}</annotations>")
    assert scores(truth, mot(tmp_path)[1]) == close(EXPECTED)


X, Y = pl.col("x"), pl.col("y")
CORNERS = pl.concat_list(X, Y, X + 40, Y, X + 40, Y + 100, X, Y + 100)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"corners": CORNERS}, {}),
        ({"polygons": CORNERS, "image_width": 500, "image_height": 600}, {}),
        ({"keypoints": pl.concat_list(X, Y, 2, X + 40, Y + 100, 2), "area": 4000}, {"sigmas": [0.05, 0.05]}),
    ],
    ids=["rotated", "mask", "keypoints"],
)
def test_other_geometries(shape, options, request):
    sides = [rows.select("sequence", FRAME, TRACK, **shape) for rows in (TRUTH, FOUND)]
    run = de.evaluate_tracking(*sides, **options)
    assert run.protocol.geometry == request.node.callspec.id
    assert {name: run.metrics[name] for name in EXPECTED} == close(EXPECTED)


def test_classes_are_matched_apart_then_averaged_or_pooled():
    truth = TRUTH.with_columns(label=pl.when(TRACK == 2).then(pl.lit("dog")).otherwise(pl.lit("cat")))
    found = switching(truth)
    run = de.evaluate_tracking(truth, found)
    assert run.summary("label").select("label", "IDSW").rows() == [("cat", 0), ("dog", 2)]
    assert run.metrics["IDF1"] == close((1 + 1 / 3) / 2)
    assert scores(truth, found, average="pooled") == close(EXPECTED)
    assert scores(truth, FOUND, class_agnostic=True) == close(EXPECTED)
    with pytest.raises(de.InputError, match="one side has no classes"):
        de.evaluate_tracking(truth, FOUND)


@pytest.mark.parametrize("mark", [{"ignore": True}, {"iscrowd": True}, {"label": pl.lit("DontCare")}])
def test_shapes_on_ignored_objects_and_regions_are_no_mistake(mark):
    truth = TRUTH.with_columns(label=pl.lit("cat"), ignore=False, iscrowd=False)
    ignored = truth.filter(TRACK == 2).with_columns(track_id=-1, **mark)
    truth = pl.concat([truth.remove(TRACK == 2), ignored], how="vertical_relaxed")
    found = FOUND.with_columns(label=pl.lit("cat"))
    assert scores(truth, found) == close({"HOTA": 1, "MOTA": 1, "IDF1": 1, "IDSW": 0})


@pytest.mark.parametrize(
    ("name", "kind", "extra", "protocol"),
    [
        ("walk", -1, (), "mot15"),
        ("walk", 1, (), "mot17"),
        ("walk", 7, (), "tracks"),
        ("MOT20-01", 1, (), "mot20"),
        ("MOT17-01", 1, [(1, 9, 0, 0, 5, 5, 0, 6, 1)], "mot17"),
    ],
)
def test_the_protocol_is_recognised(tmp_path, name, kind, extra, protocol):
    run = de.evaluate_tracking(*mot(tmp_path, name, kind, extra))
    assert (run.protocol.name, run.metrics["IDSW"]) == (protocol, 2)


@pytest.mark.parametrize(("kind", "words"), [(6, "distractors in MOT20"), (14, "no such"), (-1, "no such")])
def test_classes_that_leave_the_protocol_open_are_refused(tmp_path, kind, words):
    with pytest.raises(de.InputError, match=words):
        de.evaluate_tracking(*mot(tmp_path, extra=[(1, 9, 0, 0, 5, 5, 0, kind, 1)]))


@pytest.mark.parametrize(
    ("found", "rule"),
    [
        (FOUND.with_columns(track_id=-1), "repeated_track_id"),
        (FOUND.with_columns(track_id=pl.int_range(pl.len())), "new_ids"),
        (FOUND.with_columns(pl.when(FRAME > 1).then(TRACK)), "missing_track_id"),
        (FOUND.with_columns(w=X + 40, h=Y + 100), "box_format"),
    ],
)
def test_faults_in_a_table_are_refused(found, rule):
    assert rule in refusal(TRUTH, found)


@pytest.mark.parametrize(("shift", "fix"), [(1, "subtract 1"), (-1, "add 1")])
def test_frames_that_are_off_by_one(shift, fix):
    assert fix in refusal(TRUTH, FOUND.with_columns(FRAME + shift))["frame_offset"]
    truth = walkers(4)
    found = truth.with_columns(FRAME + shift * (pl.col("sequence") == "s2"))
    assert "in s2," in refusal(truth, found)["frame_offset"].replace("'", "")


def test_tracks_that_start_late_and_end_late_are_not_off_by_one():
    still = walkers(8, frames=60, speed=0).with_columns(TRACK + FRAME // 6 * 10)
    run = de.evaluate_tracking(still.filter(FRAME % 6 < 4), still.filter((FRAME % 6).is_between(1, 4)))
    assert "frame_offset" not in run.findings.collect()["rule"]


def test_a_tracker_that_ran_on_half_a_sequence_draws_a_warning():
    truth = walkers(frames=60)
    findings = de.evaluate_tracking(truth, truth.filter(FRAME > 30)).findings.collect()
    assert "s0, frames 31 to 60" in findings.filter(rule="uncovered_frames")["message"].item()


def test_frames_outside_the_sequence(tmp_path):
    files = mot(tmp_path, found=pl.concat([FOUND, FOUND[:1].with_columns(FRAME + 30)]))
    assert list(refusal(*files)) == ["frame_range"]
    assert scores(*files, allow=["frame_range"]) == close(EXPECTED)


def test_a_missing_file_is_refused_and_an_empty_or_further_one_is_not(tmp_path):
    truth, tracker = mot(tmp_path)
    shutil.copytree(truth / "walk", truth / "run")
    assert "run" in refusal(truth, tracker)["missing_sequence"]
    (tracker / "run.txt").touch()
    shutil.copy(tracker / "walk.txt", tracker / "other.txt")
    run = de.evaluate_tracking(truth, tracker)
    assert run.metrics["MOTA"] == close(88 / 180)
    assert "unknown_sequence" in run.findings.collect()["rule"]


@pytest.mark.parametrize(("has_truth", "has_tracks"), [(1, 0), (0, 1), (0, 0)])
def test_sides_with_no_row_at_all(tmp_path, has_truth, has_tracks):
    rows = as_mot(TRUTH, (1, 1, 1)) * has_truth, as_mot(FOUND, (1,)) * has_tracks
    assert scores(*write_mot(tmp_path, {"walk": (30, *rows)}))["HOTA"] == (0 if has_truth else None)


def test_the_truth_and_the_tracker_the_wrong_way_round(tmp_path):
    truth, tracker = mot(tmp_path, extra=[(1, 9, 0, 0, 5, 5, 0, 3, 1)])
    with pytest.raises(de.InputError, match="give the truth first"):
        de.evaluate_tracking(tracker, truth)
    assert list(refusal(truth, truth)) == ["pedestrians_only"]


def test_evaluate_says_that_it_passes_over_ids(tmp_path):
    assert "track_ids" in de.evaluate(*mot(tmp_path / "a")).findings.collect()["rule"]
    detector = mot(tmp_path / "b", found=FOUND.with_columns(track_id=-1))
    assert "track_ids" not in de.evaluate(*detector).findings.collect()["rule"]


@pytest.mark.parametrize(
    "pattern", ["{stamp:.6f}.png", "frame_{frame:06}_cam1.jpg", "20260101_{second:06}_{part}.jpg"]
)
def test_names_whose_last_number_is_no_frame_leave_a_video_whole(pattern):
    names = {n: pattern.format(stamp=1.7e9 + n / 4, frame=n, second=n // 4, part=n % 4) for n in range(1, 31)}
    sides = [
        rows.drop("sequence").with_columns(file_name=FRAME.replace_strict(names)) for rows in (TRUTH, FOUND)
    ]
    assert scores(*sides) == close(EXPECTED)
    with pytest.raises(de.InputError, match="isn't the frame of a video"):
        scores(*(rows.drop("frame") for rows in sides))


def test_a_frame_that_only_the_tracker_has_joins_its_video_without_zeros():
    truth = TRUTH.filter(FRAME < 30).with_columns(sequence=pl.lit("0007"))
    expected = scores(truth, FOUND.with_columns(sequence=pl.lit("0007")))
    assert scores(truth, FOUND.with_columns(sequence=7)) == expected


def test_a_trackers_own_name_for_its_ids_outranks_id():
    found = FOUND.rename({"track_id": "tid"}).with_columns(id=pl.int_range(pl.len()).over("frame"))
    assert scores(TRUTH, found) == close(EXPECTED)


def test_tracks_on_every_second_frame_are_pointed_out():
    truth = pl.concat([TRUTH, TRUTH.with_columns(FRAME + 30, TRACK + 9)])
    findings = de.evaluate_tracking(truth, truth.filter(FRAME % 2 == 0)).findings.collect()
    assert "one frame in 2" in findings.filter(rule="uncovered_frames")["message"].item()


def test_videos_that_start_alike_stay_apart():
    truth = pl.concat(
        TRUTH.with_columns(x=100.0 * TRACK, y=50.0, file_name=pl.format(f"s{n}_{{}}.jpg", FRAME))
        for n in range(3)
    )
    truth = truth.drop("sequence", "frame")
    assert de.evaluate_tracking(truth, truth).sequences.collect().height == 3
