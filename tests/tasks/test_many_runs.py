"""Many runs of one truth: evaluating them, their file, and the commands that take it."""

import json
import lzma
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import polars_deteval as de

EXAMPLES = Path(__file__).parents[2] / "examples"
TRUTH, MODELS = EXAMPLES / "truth.json", EXAMPLES / "models.parquet"
DOCUMENT, ROWS = json.loads(TRUTH.read_text()), pl.read_parquet(MODELS)
NAMES = ["tight", "loose", "tuned"]
IMAGES = pl.DataFrame(DOCUMENT["images"]).select("camera", "captured", image_id="id")
LABELS = pl.DataFrame(DOCUMENT["annotations"]).drop("id").join(IMAGES, on="image_id", maintain_order="left")
"""A flat truth, as a warehouse has it: with no row for an empty image, and the camera on each row."""


def of(name):
    return ROWS.filter(model=name).drop("model")


def reference_ap(name, images=None, document=DOCUMENT):
    truth = COCO()
    truth.dataset = {"info": {}, **json.loads(json.dumps(document))}
    truth.createIndex()
    known = [image["id"] for image in document["images"]]
    run = COCOeval(truth, truth.loadRes(of(name).filter(pl.col("image_id").is_in(known)).to_dicts()), "bbox")
    run.params.imgIds = known if images is None else list(images)
    run.params.areaRng, run.params.maxDets = run.params.areaRng[:1], [100]
    run.evaluate()
    run.accumulate()
    return pytest.approx(run.eval["precision"][run.eval["precision"] > -1].mean(), abs=1e-12)


@pytest.fixture(scope="module")
def runs():
    return de.evaluate_runs(TRUTH, MODELS, run_by="model")


@pytest.fixture(scope="module")
def saved(runs, tmp_path_factory):
    runs.save(path := tmp_path_factory.mktemp("runs") / "runs.duckdb")
    return path


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    path = tmp_path_factory.mktemp("warehouse") / "warehouse.duckdb"
    with duckdb.connect(path) as connection:
        connection.register("rows", LABELS).execute("create table labels as from rows")
        connection.register("rows", ROWS.join(IMAGES, on="image_id", maintain_order="left"))
        connection.execute(f"""
            create table predictions as from rows;
            create schema marts;
            create view marts."Best one" as from warehouse.main.predictions where model = 'tuned';
            create view outside as from '{MODELS}';
        """)
    return path


def test_a_warehouse_gives_pycocotools_numbers_by_run_and_camera(warehouse, deteval, tmp_path):
    before, out = warehouse.read_bytes(), tmp_path / "runs.duckdb"
    tables = f"{warehouse}::labels", f"{warehouse}::predictions"
    done = deteval("evaluate", *tables, "--run-by", "model", "--out", out, "--by", "camera", "--json")
    query = """select run, camera, mean_average_precision(m) as ap
        from matches m join images using (image_id) group by all"""
    bare = shutil.which("duckdb", path=Path(sys.executable).parent)
    rows = json.loads(subprocess.run([bare, "-json", out, query], capture_output=True, check=True).stdout)
    expected = {
        (name, camera): reference_ap(name, IMAGES.filter(camera=camera)["image_id"])
        for name in NAMES
        for camera in ("front", "rear")
    }
    assert {(row["run"], row["camera"]): row["ap"] for row in rows} == expected
    listed = done.json["runs"]
    assert {
        (run["name"], row["camera"]): row["AP"] for run in listed for row in run["by"]["camera"]
    } == expected
    assert warehouse.read_bytes() == before
    assert (
        "one of the inputs"
        in deteval("evaluate", *tables, "--run-by", "model", "--out", warehouse, "--force").err
    )


def test_a_table_in_a_database_is_read_wherever_a_table_is(warehouse, tmp_path):
    with duckdb.connect(tmp_path / "it's.db") as connection:
        connection.register("rows", IMAGES).execute("create table images as from rows")
        connection.execute(
            "create table classes as select range as id, 'c' || range as name from range(1, 7)"
        )
    more = tmp_path / "it's.db"
    with duckdb.connect(warehouse, read_only=True):
        tables = de.read(
            LABELS.drop("camera"),
            f"{warehouse}::marts.best one",
            images=f"{more}::images",
            label_map=f"{more}::classes",
        )
    assert (tables.images.height, tables.detections.height) == (160, of("tuned").height)
    assert tables.categories["label"][0] == "c1"
    refusals = {
        "": "is a database.*labels",
        "::label": "no table 'label'.*labels",
        "::labels; drop table labels": "no table",
        "::outside": "may not read other files",
    }
    for table, message in refusals.items():
        with pytest.raises(de.InputError, match=message):
            de.read(f"{warehouse}{table}")
    with duckdb.connect(warehouse), pytest.raises(de.InputError, match="close the connection"):
        de.read(f"{warehouse}::labels")
    with pytest.raises(de.InputError, match="No such file"):
        de.read(tmp_path / "absent.duckdb::labels")


def test_each_run_is_what_it_would_be_alone(runs):
    assert list(runs) == NAMES
    assert [ev.metrics["AP"] for ev in runs.values()] == list(map(reference_ap, NAMES))
    assert runs["loose"] == de.evaluate(TRUTH, of("loose"))
    assert runs["loose"].tags == {"model": "loose"}
    assert runs.summary("weather").filter(run="tuned").drop("run").equals(runs["tuned"].summary("weather"))
    assert_frame_equal(
        runs.matches.filter(run="loose").drop("run"), runs["loose"].matches, check_row_order=False
    )


@pytest.mark.parametrize("form", ["mapping", "json", "csv", "folders", "paths", "converted", "nested"])
def test_runs_are_read_however_they_are_kept(form, runs, tmp_path, deteval):
    rows, run_by = ROWS.filter(pl.col("model") != "tuned"), "model"
    if form == "mapping":
        source, run_by = {name: of(name) for name in NAMES[:2]}, None
    elif form == "csv":
        corners = pl.col("bbox").list.to_struct(fields=["x", "y", "w", "h"])
        rows.with_columns(corners).unnest("bbox").rename({"model": "Model"}).write_csv(
            source := tmp_path / "m.csv"
        )
    elif form == "folders":
        rows.write_parquet(source := tmp_path / "all", partition_by="model")
    elif form == "paths":
        source, run_by = [tmp_path / name / "predictions.json" for name in NAMES[:2]], None
        for path in source:
            path.parent.mkdir()
            of(path.parent.name).write_json(path)
    elif form == "nested":
        found = pl.struct("category_id", "bbox", "score")
        source = rows.group_by("model", "image_id", maintain_order=True).agg(predictions=found)
    else:
        rows.write_json(source := tmp_path / "m.json")
        if form == "converted":
            deteval("convert", source, source := tmp_path / "converted")
    found = de.evaluate_runs(TRUTH, source, run_by=run_by)
    assert {name: ev.metrics for name, ev in found.items()} == {
        name: runs[name].metrics for name in NAMES[:2]
    }


def test_the_truth_is_read_once(runs):
    stream = LABELS.to_arrow().to_reader()  # empty the second time
    found = de.evaluate_runs(stream, ROWS, run_by="model")
    assert [ev.metrics for ev in found.values()] == [pytest.approx(ev.metrics) for ev in runs.values()]
    assert len({ev.images.collect().height for ev in found.values()}) == 1


def test_numbers_name_runs_in_rising_order_and_a_row_needs_a_run():
    epochs = ROWS.with_columns(epoch=pl.col("model").replace_strict(NAMES, [10, 2, 2]))
    grid = de.evaluate_runs(TRUTH, epochs, run_by="epoch,model")
    assert list(grid) == ["2/loose", "2/tuned", "10/tight"]
    with pytest.raises(de.ValidationError, match=r"^2: several_runs.*run_by=") as error:
        de.evaluate_runs(TRUTH, epochs, run_by="epoch")
    assert error.value.findings.filter(severity="critical")["run"].to_list() == ["2"]
    for absent in (None, " "):
        with pytest.raises(de.InputError, match="no 'model', so they belong to no run"):
            de.evaluate_runs(
                TRUTH, ROWS.with_columns(pl.col("model").replace("loose", absent)), run_by="model"
            )
    for options, message in [
        ({"run_by": "mode"}, "no column 'mode'.*model"),
        ({}, "nothing tells the runs apart"),
    ]:
        with pytest.raises(de.InputError, match=message):
            de.evaluate_runs(TRUTH, ROWS, **options)


def test_the_terminal_ranks_the_runs_and_gates_each(deteval):
    done = deteval("evaluate", TRUTH, MODELS, "--run-by", "model", "--resamples", 50, "--require", "AP > 0.3")
    rows = [line.split() for line in done.out.splitlines()[3:6]]
    assert [(row[0], row[1], row[6]) for row in rows] == [
        ("1", "tuned", "better"),
        ("2", "tight", "baseline"),
        ("3", "loose", "worse"),
    ]
    assert done.status == 1
    assert "run=loose" in done.err
    assert "run=tight" not in done.err
    assert "--run-by" in deteval("evaluate", TRUTH, MODELS).err


@pytest.mark.parametrize("is_in_database", [False, True])
def test_runs_in_shards_equal_those_in_memory(is_in_database, runs, tmp_path):
    source = ROWS.with_columns(padding=pl.col("model").str.pad_end(5000)).sort(
        pl.int_range(pl.len()).over("model")
    )
    if is_in_database:
        with duckdb.connect(tmp_path / "big.duckdb") as connection:
            connection.register("rows", source).execute("create table found as from rows")
        source = tmp_path / "big.duckdb::found"
    found = de.evaluate_runs(TRUTH, source, run_by="model", memory_limit="250MB")
    assert [ev.metrics for ev in found.values()] == [pytest.approx(ev.metrics) for ev in runs.values()]
    with pytest.raises(de.InputError, match="in memory"):
        found["tight"].summary(ci=0.9)
    if not is_in_database:
        found.save(tmp_path / "runs.duckdb")
        loaded = de.load(tmp_path / "runs.duckdb")
        assert_frame_equal(loaded.matches, runs.matches, check_row_order=False)


def test_a_file_has_the_truth_once_and_gives_each_run_back(runs, saved):
    loaded = de.load(saved)
    assert loaded == runs
    assert de.load(f"{saved}::loose") == runs["loose"]
    assert loaded.sql("select count(*) from annotations").item() == len(DOCUMENT["annotations"])
    assert_frame_equal(loaded.sql("from matches"), runs.matches.collect(), check_row_order=False)
    with pytest.raises(de.InputError, match=r"would be lost.*append=True"):
        runs["tight"].save(saved)


def test_append_keeps_a_history_and_refuses_what_does_not_belong(runs, tmp_path, deteval):
    path = tmp_path / "history.duckdb"
    runs["tight"].save(path, tags={"epoch": 1})
    loose = EXAMPLES / "detections_loose.json"
    assert deteval("evaluate", TRUTH, loose, "--out", path, "--append", "--tag", "epoch=2").status == 0
    reordered = DOCUMENT["annotations"][::-1]
    exported = DOCUMENT | {"annotations": [row | {"id": n} for n, row in enumerate(reordered, 1)]}
    de.evaluate(exported, of("tuned").with_columns(note=1), name="it's").save(
        path, append=True, tags={"epoch": 3}
    )
    history = """select run, tags['epoch']::int, mean_average_precision(m)
        from matches m join runs using (run) group by all order by 2"""
    expected = zip(["tight", "detections_loose", "it's"], [1, 2, 3], map(reference_ap, NAMES), strict=True)
    assert de.load(path).sql(history).rows() == list(expected)

    before, corrected = path.read_bytes(), DOCUMENT | {"annotations": DOCUMENT["annotations"][1:]}
    refused = {
        "already has a run named 'tight'": runs["tight"],
        "protocols differ": de.evaluate(TRUTH, of("tight"), iou_thresholds=[0.5]),
        "truth differs in its annotations": de.evaluate(corrected, of("tight")),
        "BIGINT|INTEGER.*BOOLEAN": de.evaluate(TRUTH, of("tight").with_columns(note=True)),
    }
    for message, ev in refused.items():
        with pytest.raises(de.InputError, match=message):
            ev.save(path, append=True)
    assert path.read_bytes() == before
    runs["tuned"].save(path, append=True, name="tight", force=True)
    assert [ev.metrics["AP"] for ev in de.load(path).values()] == [
        runs[n].metrics["AP"] for n in ("tuned", *NAMES[1:])
    ]

    assert deteval("report", path, "-o", tmp_path / "r.html", "--resamples", 50, "--over", "time").status == 0
    assert "time: seconds from" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_file_can_be_appended_to(version, tmp_path):
    from tests.store.make_fixture import FOUND, IMAGES, TRUTH

    path = tmp_path / "old.duckdb"
    path.write_bytes(
        lzma.decompress((EXAMPLES.parent / f"tests/store/version_{version}.duckdb.xz").read_bytes())
    )
    old = de.load(path)
    de.evaluate(TRUTH, FOUND.with_columns(x=0), images=IMAGES, name="new").save(path, append=True)
    first, second = de.load(path).values()
    assert (first.metrics, second.metrics["AP"]) == (old.metrics, 0.5)
    assert_frame_equal(first.matches, old.matches, check_row_order=False)


def test_writers_take_turns_and_a_kill_loses_nothing(runs, saved, tmp_path):
    path = Path(shutil.copy(saved, tmp_path))
    # It dies at the last moment, while it holds the lock.
    dying = """import os, sys, polars_deteval as de
sys.addaudithook(lambda event, args: event == "os.rename" and os._exit(9))
de.load(sys.argv[1])["tight"].save(sys.argv[1], append=True, name="killed")"""
    assert subprocess.run([sys.executable, "-c", dying, path], check=False).returncode == 9
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: runs["loose"].save(path, append=True, name=name), ["a", "b"]))
    assert sorted(de.load(path)) == sorted([*NAMES, "a", "b"])
    assert not list(tmp_path.glob("*.lock"))


def test_compare_and_report_take_the_file(runs, saved, deteval, tmp_path):
    ranked = de.compare(saved, metrics=["AP"], resamples=50).select("run", "verdict")
    assert ranked.rows() == [("tuned", "better"), ("tight", None), ("loose", "worse")]
    conclusions = deteval("compare", f"{saved}::tuned", saved, "--resamples", 50, "--json").json[
        "conclusions"
    ]
    assert [text.split(":")[0] for text in conclusions] == [
        "tight is worse than tuned",
        "loose is worse than tuned",
    ]
    epochs = ROWS.with_columns(epoch=pl.col("model").replace_strict(NAMES, [20, 10, 30]))
    de.evaluate_runs(TRUTH, epochs, run_by="epoch").report(tmp_path / "r.html", by="weather", resamples=50)
    page = (tmp_path / "r.html").read_text()
    by_epoch = [
        runs[name].summary("weather").filter(weather="fog")["AP"].item()
        for name in ("loose", "tight", "tuned")
    ]
    line = json.loads(page.split('data-name="fog" data-values="')[1].split('"')[0])
    assert line == [[x, pytest.approx(y, abs=1e-5)] for x, y in zip([10, 20, 30], by_epoch, strict=True)]
    assert 'data-name="pedestrian"' in page


def test_runs_of_different_truths_are_compared_on_request(runs, caplog):
    first, *rest = DOCUMENT["annotations"]
    corrected = DOCUMENT | {"annotations": [first | {"category_id": first["category_id"] % 5 + 1}, *rest]}
    later = de.evaluate(corrected, of("tuned"), images=range(1, 151))
    with pytest.raises(de.InputError, match="shared_images=True"):
        de.compare(runs["tight"], later)

    def scores(**options):
        return de.compare(runs["tight"], later, metrics=["AP"], ci=None, **options).select("a", "b").row(0)

    same = [n for n in range(1, 151) if n != first["image_id"]]
    assert scores(shared_images=True) == (reference_ap("tight", same), reference_ap("tuned", same))
    assert "on the 149 images whose truth is the same, which leaves out 11 of 160 images" in caplog.text
    renumbered = corrected | {
        "images": [row | {"id": row["id"] + 1} for row in corrected["images"]],
        "annotations": [row | {"image_id": row["image_id"] + 1} for row in corrected["annotations"]],
    }
    expected = tuple(reference_ap(name, range(1, 151), corrected) for name in ("tight", "tuned"))
    assert scores(truth=corrected) == scores(truth=renumbered) == expected
    assert (
        "again on the 150 images that the new truth and all the runs have, which leaves out 10 images"
        in caplog.text
    )


def test_shared_images_keep_the_mistakes_that_one_model_makes_on_an_empty_image():
    truth = pl.DataFrame({"image_id": [1, 2], "label": "car", "x": 0, "y": 0, "w": 10, "h": 10})
    exact = truth.with_columns(score=0.5)
    wrong = pl.concat([exact, exact[:1].with_columns(image_id=pl.lit(3, pl.Int64), score=0.9)])
    a, b = de.evaluate(truth, exact), de.evaluate(truth.with_columns(x=pl.Series([0, 1])), wrong)
    assert de.compare(a, b, shared_images=True, metrics=["AP"], ci=None).select("a", "b").row(0) == (1, 0.5)


@pytest.mark.parametrize("period", ["day", "week", "month", "year"])
def test_dates_are_binned_as_sql_truncates_them(period, runs):
    query = f"select date_trunc('{period}', captured::date)::date, count(*) from images group by 1 order by 1"
    assert runs["tight"].summary(f"captured:{period}", metrics=["AP"])[:, :2].rows() == runs.sql(query).rows()


def test_a_week_of_a_flat_truth_is_scored_on_its_own_images():
    ev = de.evaluate(LABELS, of("tight").join(IMAGES, on="image_id", maintain_order="left"))
    week = IMAGES.filter(pl.col("captured") < "2026-03-09")["image_id"]
    assert ev.summary("captured:week").select("captured", "AP").row(0) == (
        date(2026, 3, 2),
        reference_ap("tight", week),
    )
    assert "occluded" not in ev.images.collect_schema()
    with pytest.raises(de.InputError, match="not all of its values are dates"):
        ev.summary("camera:week")


@pytest.mark.parametrize("limit", [None, "250MB"])
def test_an_image_without_labels_takes_its_camera_from_its_detections_or_is_reported(limit):
    found = of("tight").join(IMAGES, on="image_id", maintain_order="left")
    found = found.with_columns(padding=pl.lit("x" * 15_000) + pl.col("camera"))
    spelled = found.cast({"camera": pl.Categorical}).rename({"camera": "Camera"})
    ev = de.evaluate(LABELS, spelled, memory_limit=limit)
    assert dict(ev.summary("camera")["camera", "AP"].rows()) == {
        camera: reference_ap("tight", IMAGES.filter(camera=camera)["image_id"])
        for camera in ("front", "rear")
    }
    assert "empty_image_metadata" not in ev.findings.collect()["rule"]
    lacking = de.evaluate(LABELS, found.drop("camera"), memory_limit=limit)
    [message] = lacking.findings.filter(rule="empty_image_metadata").collect()["message"]
    empty = found.join(LABELS, on="image_id", how="anti")["image_id"].n_unique()
    assert f"('camera' on {empty} such images)" in message
    for by in ("camera", pl.col("camera") == "rear"):
        with pytest.raises(de.InputError, match="would lack their false positives"):
            lacking.summary(by)
    rear = dict(lacking.summary("images.camera")["images.camera", "AP"].rows())["rear"]
    assert rear == reference_ap("tight", LABELS.filter(camera="rear")["image_id"].unique())


def test_a_report_offers_no_slice_that_lacks_false_positives(tmp_path):
    ev = de.evaluate(LABELS, of("tight"))
    ev.report(tmp_path / "report.html")
    assert "camera" not in ev.slice_columns()["column"]


def test_trackers_are_runs_too(deteval, tmp_path):
    truth = pl.DataFrame({"frame": [1, 2, 4, 5], "track_id": 1, "x": 0, "y": 0, "w": 10, "h": 10})
    # Only the second has anything in frame 3, which the truth doesn't mention.
    switching = pl.DataFrame(
        {"frame": [1, 2, 3, 4, 5], "track_id": [7, 7, 7, 8, 8], "x": 0, "y": 0, "w": 10, "h": 10}
    )
    trackers = {"steady": truth, "switching": switching}
    truth.write_csv(tmp_path / "truth.csv")
    rows = (own.with_columns(tracker=pl.lit(name)) for name, own in trackers.items())
    pl.concat(rows, how="vertical_relaxed").write_csv(tmp_path / "all.csv")
    out = tmp_path / "runs.duckdb"
    assert (
        deteval(
            "track", tmp_path / "truth.csv", tmp_path / "all.csv", "--run-by", "tracker", "--out", out
        ).status
        == 0
    )
    loaded = de.load(out)
    assert [ev.metrics for ev in loaded.values()] == [
        de.evaluate_tracking(truth, own).metrics for own in trackers.values()
    ]
    assert loaded.sql("select frame from images")["frame"].to_list() == [1, 2, 3, 4, 5]


def test_label_maps_are_appended_and_compared(tmp_path):
    maps = EXAMPLES / "segmentation"
    for folder in ("predictions", "truth"):
        de.evaluate_segmentation(maps / "truth", maps / folder).save(tmp_path / "maps.duckdb", append=True)
    assert list(de.load(tmp_path / "maps.duckdb")) == ["predictions", "truth"]
    assert (
        de.compare(tmp_path / "maps.duckdb", metrics=["mIoU"], ci=None, shared_images=True)["b"].item() == 1
    )


def test_with_one_object_an_image_the_detections_show_that_a_column_is_the_images():
    truth = pl.DataFrame({"image_id": [1, 2], "label": "cat", "x": 0, "y": 0, "w": 9, "h": 9})
    truth = truth.with_columns(camera=pl.Series(["front", "rear"]), occluded=pl.Series([True, False]))
    found = truth.drop("occluded").with_columns(x=pl.Series([0, 50]), score=0.5)
    ev = de.evaluate(truth, found)
    query = (
        "select camera, mean_average_precision(m) from matches m join images using (image_id) group by all"
    )
    assert dict(ev.sql(query).rows()) == {"front": 1, "rear": 0}
    assert "occluded" not in ev.images.collect().columns


def test_the_files_of_several_gpus_are_not_ranked_against_each_other():
    ranks = {f"rank{n}": of("tight").filter(pl.col("image_id") % 2 == n) for n in (0, 1)}
    with pytest.raises(de.InputError, match="rank0, rank1 have detections on different images"):
        de.evaluate_runs(TRUTH, ranks)
    assert list(de.evaluate_runs(TRUTH, ranks, allow=["uncovered_images"])) == list(ranks)
    assert len(de.evaluate_runs(TRUTH, {"a": ranks["rank0"], "b": ranks["rank0"].head(40)})) == 2


@pytest.mark.parametrize(
    ("added", "query"),
    [
        (
            "alter table images add column mine varchar; update images set mine = 'x'",
            "select mine from images",
        ),
        (
            "alter table runs add column mine varchar; update runs set mine = 'x'",
            "select max(mine) from runs",
        ),
        ("create table mine as select 'x'", "from mine"),
        ("create macro mine() as 'x'", "select mine()"),
    ],
)
def test_an_append_never_loses_what_a_user_added(added, query, tmp_path):
    box = pl.DataFrame({"image_id": [1], "label": "cat", "x": 0, "y": 0, "w": 9, "h": 9})
    ev, path = de.evaluate(box, box.with_columns(score=0.5)), tmp_path / "history.duckdb"
    ev.save(path, append=True, name="a")
    with duckdb.connect(path) as connection:
        connection.execute(added)
    with pytest.raises(de.InputError, match="has to write the file anew"):
        ev.save(path, append=True, name="a", force=True)
    with pytest.raises(de.InputError, match="that deteval didn't write"):
        ev.save(path)
    if "macro" not in added:
        ev.save(path, append=True, name="b")
    with duckdb.connect(path) as connection:
        assert connection.sql(query).fetchall() == [("x",)]
