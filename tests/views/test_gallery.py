"""Which errors the page pictures, and its filters."""

import polars as pl
from PIL import Image

import polars_deteval as de
from tests.views.pages import boxes, chart, table, titles


def test_the_costliest_type_comes_first_with_varied_classes(example, report, visit):
    page = visit(report)
    shown = [title.split(": ") for title in titles(page)]
    costliest = example.error_summary().sort("AP_gain", descending=True)["error"].to_list()
    types = list(dict.fromkeys(kind for kind, _ in shown))
    assert types == [kind for kind in costliest if kind in types]
    assert len({label for _, label in shown[:4]}) == 4
    page = page.locator("#worst-errors")
    page.get_by_role("button", name="Show all").click()
    assert page.locator(".card:visible image").count() == page.locator(".card").count() > len(shown)


def test_a_count_leads_to_its_pictures(example, report, visit):
    page, cut_off = visit(report), example.operating_point()["min_score"].item()
    errors = example.errors(min_score=cut_off)
    by_class = {row["class"]: int(row["missed"]) for row in table(page, "errors", 1)}
    assert by_class == dict(errors.filter(error="missed")["label"].value_counts().rows())
    page.click("a[href$='type=missed&class=bus']")
    page.wait_for_selector(f".filters .status:text('of {by_class['bus']} such cases')")
    assert set(titles(page)) == {"missed: bus"}
    page.select_option("select[name=type]", "classification")
    assert page.inner_text(".filters .status") == "No case matches."
    page.click("a[href$='type=missed&class=bus']")
    assert set(titles(page)) == {"missed: bus"}


def test_every_link_has_a_picture(tmp_path, visit):
    labels = [f"class {number}" for number in range(120)]
    de.evaluate(boxes(labels), boxes(labels, x=200.0, score=0.9)[::2], allow=["no_overlap"]).report(
        tmp_path / "report.html", ci=None
    )
    page = visit(tmp_path / "report.html")
    page.evaluate("Element.prototype.scrollIntoView = () => {}")  # laying out the page takes most of the time
    statuses = page.evaluate(
        """[...document.querySelectorAll("#errors td a")].map(
            link => (link.click(), document.querySelector("#worst-errors .status").textContent))"""
    )
    assert statuses
    assert all(status.startswith("Pictures of") for status in statuses)


def test_the_cut_off_decides_what_is_an_error(tmp_path, visit):
    detections = pl.concat(
        [
            boxes(["cat"] * 2, score=pl.Series([0.9, 0.2])),
            boxes(["cat"], x=11.0, score=0.8),
            boxes(["cat"], x=200.0, score=0.3),
        ]
    )
    de.evaluate(boxes(["cat"] * 2), detections).report(tmp_path / "report.html", min_score=0.5, ci=None)
    page = visit(tmp_path / "report.html")
    assert sorted(titles(page)) == ["duplicate: cat", "missed: cat"]
    duplicate, missed = (page.locator(".card", has_text=kind) for kind in ("duplicate:", "missed:"))
    assert [duplicate.locator(shape).count() for shape in (".detection.fp", ".detection.tp", ".truth")] == [
        1
    ] * 3
    assert "under the cut-off, with score 0.200" in missed.inner_text()
    assert list(table(page, "cut-offs")[0].values())[:4] == ["this page's cut-off", "0.5", "0.500", "0.500"]
    page.uncheck(".show-truth")
    assert (
        page.locator(".drawing .truth:visible").count()
        == 0
        < page.locator(".drawing .detection:visible").count()
    )


def test_sizes_come_from_the_pictures_and_a_missing_one_is_named(tmp_path, visit, caplog):
    Image.new("L", (800, 400)).save(tmp_path / "a.png")
    truth = pl.DataFrame(
        {"image_id": ["a.png", "b.png"], "label": "cat", "x": 600, "y": 40, "w": 120, "h": 80}
    )
    ev = de.evaluate(truth, truth.head(1).with_columns(x=660, score=0.5))
    ev.report(tmp_path / "report.html", image_dir=tmp_path, ci=None)
    assert "1 of 2 pictures can't be shown, such as b.png: picture not found" in caplog.text
    page = visit(tmp_path / "report.html")
    assert [
        page.locator(f"#worst-errors .card {part}").count() for part in ("image", ".truth", ".detection")
    ] == [1, 2, 1]
    assert page.inner_text("#worst-errors .absent") == "picture not found"
    cell = chart(page, "Where the false positives are").locator("rect")
    assert cell.get_attribute("data-tip") == "1 at 89 % across, 20 % down"
    assert "leave out 1 image of unknown size" in page.inner_text("#errors")


def test_no_overlap_or_score_is_rounded_up_to_a_limit_that_it_misses(tmp_path, visit):
    detections = boxes(["cat"] * 2, w=pl.Series([20 * 0.497, 20.0]), score=pl.Series([0.999, 0.29]))
    de.evaluate(boxes(["cat"] * 2), detections).report(tmp_path / "report.html", min_score=0.1, ci=None)
    page = visit(tmp_path / "report.html").locator("#worst-errors")
    assert "IoU 0.49" in page.inner_text()
    assert "cat 0.99" in page.inner_html()


def test_a_timeline_has_each_id_and_each_gap_of_its_track(tmp_path, visit):
    truth = boxes(["walker"] * 10, sequence=pl.lit("s"), track_id=1).rename({"image_id": "frame"})
    truth = truth.with_columns(pl.col("frame") + 1)
    tracks = truth.remove(pl.col("frame").is_between(5, 6)).with_columns(
        track_id=pl.when(pl.col("frame") < 5).then(7).otherwise(8)
    )
    de.evaluate_tracking(truth, tracks).report(tmp_path / "report.html", ci=None)
    line = chart(visit(tmp_path / "report.html"), "The tracks with most switches").locator(".row")
    parts = line.locator(".fill").evaluate_all(
        "all => all.map(i => [i.dataset.tip, i.style.left, i.style.width])"
    )
    assert parts == [
        ["Id 7\nFrames 1 to 4", "0%", "40%"],
        ["Missed\nFrames 5 to 6", "40%", "20%"],
        ["Id 8\nFrames 7 to 10", "60%", "40%"],
    ]
    assert line.inner_text().endswith("1 switch")
