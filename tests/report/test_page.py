"""The report, as headless Chromium shows it."""

from pathlib import Path

import polars as pl
import pytest

import polars_deteval as de

SEGMENTATION = Path(__file__).parents[2] / "examples" / "segmentation"
MARKUP = "</script><b>"


def boxes(labels, **columns):
    rows = pl.DataFrame({"image_id": range(len(labels)), "label": labels})
    return rows.with_columns(x=10.0, y=10.0, w=20.0, h=20.0).with_columns(**columns)


def column(page, section, place):
    return page.locator(f"#{section} tbody tr:visible td:nth-child({place})").all_inner_texts()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


@pytest.fixture(scope="module")
def report(example, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    example.report(path)
    return path


def test_the_page_shows_the_numbers_of_the_run(example, report, visit):
    page, whole = visit(report), example.summary(ci=0.95).row(0, named=True)
    assert page.locator(".metric strong").all_inner_texts() == [f"{v:.3f}" for v in example.metrics.values()]
    assert (
        page.locator(".metric small").first.inner_text() == f"{whole['AP_low']:.3f} to {whole['AP_high']:.3f}"
    )
    assert "Protocol: coco" in page.inner_text(".protocol")
    counts = dict(zip(column(page, "errors", 1), map(int, column(page, "errors", 3)), strict=True))
    assert counts == dict(example.errors()["error"].value_counts().rows())
    fog = example.summary("weather", ci=0.95).filter(weather="fog").row(0, named=True)
    assert f"{fog['AP']:.3f} {fog['AP_low']:.3f} to {fog['AP_high']:.3f}" in page.inner_text("#slices")
    assert "Where occluded is true" in page.inner_text(".takeaways")
    titles = page.locator(".chart .role-title-text").all_text_contents()
    assert {"Precision and recall", "FROC", "Confusion", "Calibration", "AP by weather"} < set(titles)
    assert len(titles) == 12


def test_ids_are_unique_and_links_lead_somewhere(report, visit):
    page = visit(report)
    ids = page.eval_on_selector_all("[id]", "all => all.map(one => one.id)")
    links = page.eval_on_selector_all("a", "all => all.map(one => one.hash.slice(1))")
    assert len(ids) == len(set(ids))
    assert set(links) <= set(ids)
    assert all(
        f'id="{part.partition(")")[0]}"' in page.content() for part in page.content().split("url(#")[1:]
    )


@pytest.mark.parametrize("width", [360, 800, 1200])
def test_the_page_fits_the_window(report, visit, width):
    assert fits(visit(report, width))


def test_sorting_keeps_undefined_values_last(example, report, visit):
    page, classes = visit(report), example.summary("label")
    for descending in (False, True):
        page.locator("#classes").get_by_role("button", name="AP75").click()
        expected = classes.sort("AP75", descending=descending, nulls_last=True)["label"].to_list()
        assert column(page, "classes", 1) == expected
    page.locator("#classes").get_by_role("button", name="class").click()
    assert column(page, "classes", 1) == sorted(classes["label"])


def test_users_text_stays_text(tmp_path, visit):
    labels = [MARKUP, "__proto__", "a\x00\ufffe", '{{ 7 * 7 }} " id="clip1']
    images = pl.DataFrame(
        {"image_id": range(4), "file_name": MARKUP, MARKUP: MARKUP, "width": 50, "height": 50}
    )
    images = images.with_columns(pl.col("file_name") + pl.col("image_id").cast(pl.String))
    ev = de.evaluate(
        boxes(labels), boxes(labels[::-1], score=0.5), images=images, ignore_labels=[f"{MARKUP}!"]
    )
    ev.report(tmp_path / "report.html", by=MARKUP)
    page = visit(tmp_path / "report.html")
    assert page.locator("script").count() == 1
    assert page.locator("td b, th b, svg b, h3 b, dd b, .protocol b b").count() == 0
    assert {MARKUP, labels[3]} < set(column(page, "classes", 1))
    assert f"{MARKUP}0" in column(page, "worst-errors", 2)
    assert f"{MARKUP}!" in page.inner_text(".protocol")
    for section in ("errors", "slices", "cut-offs"):
        texts = page.locator(f"#{section} svg text").all_text_contents()
        assert MARKUP in [text.replace("\u2060", "") for text in texts]
    assert MARKUP not in ev._repr_html_()
    assert MARKUP not in ev.plot.pr().to_html()


def test_one_class_without_sizes_or_probabilities(tmp_path, visit):
    ev = de.evaluate(boxes(["cat"] * 2), boxes(["cat"], score=7.5), protocol="voc12")
    ev.report(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert column(page, "classes", 1) == ["cat"]
    assert "Heatmaps need sizes, which are missing for 2 images" in page.inner_text("#errors")
    assert "no calibration chart" in page.inner_text("#cut-offs")
    assert "too thin" in page.inner_text(".protocol")


def test_365_classes(tmp_path, visit):
    labels = [f"class {number}" for number in range(365)]
    detections = boxes(labels[:300] + labels[:65], score=pl.int_range(365) / 365)
    de.evaluate(boxes(labels), detections).report(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert len(column(page, "classes", 1)) == 365
    assert fits(page)
    heights = page.eval_on_selector_all(".chart, .scroll", "all => all.map(one => one.offsetHeight)")
    assert max(heights) < 800
    assert "(349 more)" in page.locator("#errors svg text").all_text_contents()
    page.fill("#classes input", "CLASS 36")
    assert sorted(column(page, "classes", 1)) == [name for name in sorted(labels) if "class 36" in name]


def test_segmentation(tmp_path, visit, deteval):
    finished = deteval(
        *("segment", SEGMENTATION / "truth", SEGMENTATION / "predictions", "--out", tmp_path / "run.duckdb"),
        *("--label-map", SEGMENTATION / "classes.txt", "--report", tmp_path / "report.html"),
        *("--image-dir", SEGMENTATION / "truth"),
    )
    assert finished.status == 0
    page, ev = visit(tmp_path / "report.html"), de.load(tmp_path / "run.duckdb")
    assert column(page, "classes", 1) == ev.class_metrics().sort("IoU")["label"].to_list()
    assert "Truth" in page.locator("#confusion svg text").all_text_contents()
    imperfect = ev.summary("file_name").filter(pl.col("PA") < 1).sort("mIoU")["file_name"].to_list()
    assert column(page, "worst-images", 1) == imperfect
    assert page.locator(".card image").count() == len(imperfect)


def test_luna16(tmp_path, visit):
    nodules = pl.DataFrame({"image_id": ["a", "b"], "cx": 0.0, "cy": 0.0, "cz": 0.0, "diameter": [8.0, 12.0]})
    candidates = nodules.drop("diameter").with_columns(cx=pl.Series([1.0, 40.0]), score=pl.Series([0.9, 0.2]))
    de.evaluate(nodules, candidates, protocol="luna16").report(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    assert page.locator(".metric strong").all_inner_texts() == ["0.500"]
    assert "False positives per scan" in page.locator("#cut-offs svg text").all_text_contents()
    assert column(page, "worst-errors", 5) == ["0.200", "12.000"]


def test_findings_are_flagged_at_the_top(tmp_path, visit):
    ev = de.evaluate(
        boxes(["cat"]),
        boxes(["cat"], score=0.5),
        images=pl.DataFrame({"image_id": [0], "width": 15, "height": 15}),
    )
    ev.report(tmp_path / "report.html", ci=None)
    page = visit(tmp_path / "report.html")
    assert "inside_image" in page.inner_text(".takeaways")
    assert ev.findings.collect()["message"][0] in page.inner_text("#findings")
