"""KITTI's rules, against its development kit's numbers and a slow, plain account of its steps."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_deteval as de
from polars_deteval.cli import main
from polars_deteval.metrics.base import CLASSES

PUBLIC = Path(__file__).parents[3] / "shared/data/kitti_pointgnn"
LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NEEDED = {"Car": 0.7, "Pedestrian": 0.5}
SOLID = "1.5 1.6 3.9 {x} 1.6 {z} 0.3"


def overlap(found, other, of_found=False):
    across, down = (
        min(found[at] + found[size], other[at] + other[size]) - max(found[at], other[at])
        for at, size in ("xw", "yh")
    )
    shared, own = max(across, 0) * max(down, 0), found["w"] * found["h"]
    return shared / (own if of_found else own + other["w"] * other["h"] - shared)


def plain_ap(frames, label, level):
    height, occluded, truncated = LEVELS[level]
    neighbour = {"Car": "Van", "Pedestrian": "Person_sitting"}[label]

    def counts(o):
        return (
            o["label"] == label
            and o["h"] > height
            and o["occluded"] <= occluded
            and o["truncated"] <= truncated
        )

    def matched(cut, preference):
        hits, false = [], 0
        for objects, detections in frames:
            free = [d for d in detections if d["score"] >= cut and (d["label"] == label or d["h"] < height)]
            for own in (o for o in objects if o["label"] in (label, neighbour)):
                if near := [d for d in free if overlap(d, own) > NEEDED[label]]:
                    free.remove(taken := max(near, key=lambda d, own=own: preference(d, own)))
                    hits += [taken["score"]] * (counts(own) and taken["h"] >= height)
            regions = [o for o in objects if o["label"] == "DontCare"]
            false += sum(
                d["h"] >= height and all(overlap(d, r, True) <= NEEDED[label] for r in regions) for d in free
            )
        return hits, false

    total = sum(counts(o) for objects, _ in frames for o in objects)
    scores, recall, precisions = sorted(matched(-np.inf, lambda d, _: d["score"])[0], reverse=True), 0, []
    for place, score in enumerate(scores, 1):
        if place == len(scores) or (place + 1) / total - recall >= recall - place / total:
            hits, false = matched(score, lambda d, own: overlap(d, own) * (d["h"] >= height))
            precisions.append(len(hits) / (len(hits) + false))
            recall += 1 / 40
    return sum(max(precisions[slot:]) for slot in range(1, len(precisions))) / 40


@pytest.fixture(scope="module")
def crowded():
    """Boxes on a few places, with few scores and heights near the limits, so that all rules meet."""
    rng = np.random.default_rng(0)

    def rows(count, labels):
        columns = {
            "image_id": rng.integers(0, 30, count),
            "label": rng.choice(labels, count),
            "x": rng.choice([0, 4, 8, 12, 200, 206], count),
            "y": 0,
            "w": rng.choice([50, 56], count),
            "h": rng.choice([22, 25, 28, 38, 40, 42, 44, 46, 48, 50], count),
        }
        return pl.DataFrame(columns).with_row_index("id")

    truth = rows(260, [*NEEDED] * 5 + ["Van", "Person_sitting", "Truck", "DontCare"])
    truth = truth.with_columns(
        occluded=rng.choice([0, 0, 0, 0, 1, 2, 3], 260), truncated=rng.choice([0, 0, 0, 0.15, 0.3, 0.6], 260)
    )
    return truth, rows(480, [*NEEDED] * 5 + ["Van"]).with_columns(score=rng.integers(-5, 60, 480) * 1.0)


@pytest.mark.parametrize("is_resampled", [False, True])
def test_contested_matches_follow_the_plain_steps(crowded, is_resampled):
    ev = de.evaluate(*crowded, protocol="kitti")
    times = np.random.default_rng(1).integers(0, 3, 30) if is_resampled else np.ones(30, int)
    frames = [[side.filter(image_id=n).to_dicts() for side in crowded] for n in np.repeat(range(30), times)]
    expected = [[plain_ap(frames, label, level) for level in LEVELS] for label in NEEDED]
    found = ev.summary("label").select(*LEVELS).to_numpy()
    if is_resampled:
        found = ev._run.metric.weighted(CLASSES).weigh(times[None].astype(np.int32))[0, :, 1:]
    assert found == pytest.approx(np.array(expected), abs=1e-12)
    assert ev.metrics["AP"] == ev.metrics["moderate"]


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public data are absent")
def test_the_development_kits_numbers_on_a_real_detector():
    expected = json.loads((PUBLIC / "expected.json").read_text())["values"]
    tables = de.read(PUBLIC / "label_2", PUBLIC / "results")
    for measure, options in {"3d": {}, "bev": {"similarity": "bev"}, "2d": {"geometry": "box"}}.items():
        for name, more in {"AP40": {}, "AP11": {"interpolation": "11-point"}}.items():
            found = de.evaluate(tables, **options, **more).metrics
            wanted = [expected[name][f"{measure} Car {level}"] for level in ("moderate", *LEVELS)]
            assert list(found.values()) == pytest.approx(wanted, abs=1e-12)


def folders(root, count, solid=SOLID, name="Car"):
    """A perfect detector, with one car in each frame. The first ten are near."""
    for number in range(count):
        where = {"x": number % 7, "z": 10 if number < 10 else 30}
        picture = f"0 0 0 {number * 9} 100 {number * 9 + 80} 160"
        lines = {
            "label_2": f"Car {picture} {SOLID}\nDontCare -1 -1 -10 5 5 9 9 -1 -1 -1 -1000 -1000 -1000 -10",
            "results": f"{name} {picture} {solid} {1 - number / 100}",
        }
        for folder, text in lines.items():
            (root / folder).mkdir(exist_ok=True)
            (root / folder / f"{number:06}.txt").write_text(text.format(**where))
    return root / "label_2", root / "results"


@pytest.fixture(scope="module")
def perfect(tmp_path_factory):
    return de.evaluate(*folders(tmp_path_factory.mktemp("kitti"), 60, name="car"))


def test_a_small_run_has_the_low_number_and_a_small_slice_does_not(tmp_path, perfect):
    small = de.evaluate(*folders(tmp_path, 10))
    assert small.metrics["AP"] == small.summary("label")["AP"].item() == pytest.approx(0.225)
    assert small.findings.lazy().collect()["message"].str.contains("10 easy Car").any()
    assert perfect.metrics["AP"] == 1
    assert perfect.summary("distance:20").select("annotations", "AP").rows() == [(10, 1), (50, 1)]
    assert perfect.summary(pl.col("image_id") < "000003")["AP"].to_list() == [1, 1]


@pytest.mark.parametrize("protocol", [None, "kitti"])
def test_a_flat_detector_is_scored_in_the_picture(tmp_path, protocol):
    ev = de.evaluate(*folders(tmp_path, 41, "-1 -1 -1 -1000 -1000 -1000 -10"), protocol=protocol)
    assert (ev.protocol.name, ev.protocol.geometry, ev.metrics["AP"]) == ("kitti", "box", 1)


def test_results_for_a_split_need_its_list(tmp_path):
    truth, found = folders(tmp_path, 60)
    (found / "000059.txt").unlink()
    assert "missing_results" in de.evaluate(truth, found).findings.lazy().collect()["rule"]
    for number in range(45, 59):
        (found / f"{number:06}.txt").unlink()
    with pytest.raises(de.ValidationError, match="missing_results"):
        de.evaluate(truth, found)
    (tmp_path / "val.txt").write_text("".join(f"{number:06}\n" for number in range(45)))
    assert de.evaluate(truth, found, images=tmp_path / "val.txt").metrics["AP"] == 1


def test_a_saved_run_is_sliced_compared_and_shown(tmp_path, crowded, perfect):
    ev = de.evaluate(*crowded, protocol="kitti")
    ev.save(tmp_path / "run.duckdb")
    saved, question = de.load(tmp_path / "run.duckdb"), {"by": "occluded", "ci": 0.9, "resamples": 50}
    assert saved.summary(**question).equals(ev.summary(**question))
    hits = saved.sql(
        "select label, min(iou) from matches where outcome = 'tp' group by all order by all"
    ).rows()
    assert 0.5 < hits[1][1] < 0.7 < hits[0][1]
    assert perfect.error_summary()["AP"][0] == 1
    perfect.report(tmp_path / "report.html", resamples=50, by=["label"])
    assert "from above" in (tmp_path / "report.html").read_text()


def test_no_detection_scores_zero_and_other_classes_are_not_compared(tmp_path, crowded):
    truth, found = folders(tmp_path, 3)
    for file in found.iterdir():
        file.write_text("")
    assert de.evaluate(truth, found).metrics["AP"] == de.evaluate(truth, []).metrics["AP"] == 0
    runs = [
        de.evaluate(crowded[0], rows, protocol="kitti")
        for rows in (crowded[1], crowded[1].filter(label="Car"))
    ]
    assert runs[1].metrics["AP"] == runs[0].summary("label")["AP"][0]
    with pytest.raises(de.InputError, match="only the classes that a run detects"):
        de.compare(*runs)


def test_a_class_that_is_no_longer_detected_fails_a_gate(tmp_path, crowded, capsys):
    truth, cars = str(tmp_path / "truth.parquet"), str(tmp_path / "cars.parquet")
    crowded[0].write_parquet(truth)
    crowded[1].filter(label="Car").write_parquet(cars)
    command = ["evaluate", truth, cars, "--protocol", "kitti", "--require"]
    assert main([*command, "AP > 0"]) == 1
    printed = capsys.readouterr()
    assert "1 of 2 classes" in printed.out
    assert "label in ('Pedestrian') or" in " ".join(printed.err.split())
    assert main([*command, "label in ('Pedestrian') or AP > 0"]) == 0
    assert main([*command, "label in ('Pedestrian') or AP > 0.99"]) == 1


def test_a_diff_sees_a_box_that_moved_in_space(tmp_path):
    truth = folders(tmp_path, 3)[0]
    before = de.read(truth)
    (truth / "000001.txt").write_text((truth / "000001.txt").read_text().replace(" 10 0.3", " 10.3 0.3"))
    assert repr(de.diff(before, truth)) == "Diff(moved=1, unchanged=5)"


def test_what_has_no_number_is_refused_by_name(crowded, perfect):
    refused = {"engine": "duckdb", "class_agnostic": True, "average": "pooled", "max_detections": 5}
    for option, value in (*refused.items(), ("engine", "spark"), ("similarity", "distance")):
        with pytest.raises(de.InputError, match="kitti"):
            de.evaluate(*crowded, protocol="kitti", **{option: value})
    with pytest.raises(de.InputError, match="kitti"):
        perfect.reconcile("coco")
    with pytest.raises(de.InputError, match="kitti"):
        perfect.sql("from evaluate_pairs('annotations', 'detections', 'pairs', (select protocol from run))")


def test_its_ap_is_not_taken_from_the_matches(crowded):
    ev = de.evaluate(*crowded, protocol="kitti", interpolation="11-point")
    with pytest.raises(de.DetevalError, match="summary"):
        ev.sql("select mean_average_precision(m) from matches m")
    with pytest.raises(de.InputError, match="summary"):
        ev.matches.select(de.mean_average_precision()).collect()


def test_a_model_with_none_of_the_scored_classes_is_refused(crowded):
    truth, found = crowded
    with pytest.raises(de.InputError, match="the detections have Truck"):
        de.evaluate(truth, found.with_columns(label=pl.lit("Truck")), protocol="kitti")
