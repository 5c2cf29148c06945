"""A page shows the very pictures that the audit compared."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image, ImageOps

import polars_deteval as de
from tests.tasks.audit.exports import add, export, photo, split_with_pictures, write


def embedded(page):
    urls = re.findall(r"data:image/jpeg;base64,([^\"]+)", page)
    return [Image.open(io.BytesIO(base64.b64decode(url))) for url in urls]


def shows(picture, original):
    small = [np.asarray(one.convert("L").resize((16, 12)), float) for one in (picture, original)]
    return np.abs(small[0] - small[1]).mean() < 5


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Both splits count their files from n_1.jpg, and val's third is train's first."""
    root = tmp_path_factory.mktemp("twins")
    val, train = (
        split_with_pictures(root / "set" / name, 3, seed, prefix="n")
        for name, seed in (("val", 0), ("train", 2))
    )
    de.validate(val, against=train).save(root / "audit.duckdb")
    return root / "audit.duckdb"


@pytest.mark.parametrize(("folder", "count"), [("", 2), ("set", 2), ("set/val", 1)])
def test_a_saved_audit_finds_each_splits_own_folder(saved, tmp_path, folder, count):
    de.load(saved).report(tmp_path / "a.html", image_dir=saved.parent / folder)
    page = (tmp_path / "a.html").read_text()
    assert [shows(picture, photo(2)) for picture in embedded(page)] == [True] * count
    assert "At least 1 of the 3 images" in page
    assert page.index('id="leakage"') < page.index('id="findings"')


def test_a_missing_picture_is_not_taken_from_the_other_split(tmp_path):
    val, _ = (split_with_pictures(tmp_path / name, 2, 0, prefix="n") for name in ("val", "train"))
    val.with_name("n_1.jpg").unlink()
    truth = export(2, size=(160, 120), prefix="n")
    add(truth, 1, category_id=2)
    de.validate(write(val, truth)).report(tmp_path / "a.html", image_dir=tmp_path)
    page = (tmp_path / "a.html").read_text()
    assert ("conflicting labels" in page, embedded(page)) == (True, [])


def test_the_explorer_has_a_leaked_pictures_twin(saved):
    pytest.importorskip("flask", reason="Flask is not installed")
    from tests.views.explorer.site import Site

    site = Site(saved, image_dir=saved.parent)
    cases = site.cases(view="findings", rule="leakage")
    assert cases.select("file_name", "other_split", "other_file_name", "reason").rows() == [
        ("n_3.jpg", "train", "n_1.jpg", "same picture")
    ]
    for page, count in (("gallery", 2), ("case", 1)):  # A case's own picture is served apart.
        pictures = embedded(site.get(page, view="findings", rule="leakage"))
        assert [shows(picture, photo(2)) for picture in pictures] == [True] * count


@pytest.mark.parametrize(
    ("suffix", "turn"),
    [*((kind, 6) for kind in ("tif", "png", "webp")), ("jp2", 1), *(("jpg", n) for n in range(2, 9))],
)
def test_a_picture_is_checked_and_shown_upright(tmp_path, suffix, turn):
    exif, name = Image.Exif(), f"a.{suffix}"
    exif[0x0112] = turn
    stored = photo(0, (120, 160) if turn > 4 else (160, 120))
    stored.save(tmp_path / name, exif=exif)
    stored.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(stored)
    upright.convert("RGB").save(tmp_path / "b.bmp")
    truth = write(tmp_path / "a.json", export(2, size=(160, 120), file_name=[name, "b.bmp"]))
    found = de.validate(truth, image_dir=tmp_path)
    assert found.sql("select count(fault) from pictures").item() == 0
    found.report(tmp_path / "a.html")
    assert [shows(picture, upright) for picture in embedded((tmp_path / "a.html").read_text())] == [True] * 2


def test_the_other_splits_folder_lends_no_picture_of_the_same_name(saved, tmp_path):
    with pytest.raises(de.InputError, match="other split's pictures"):
        de.load(saved).report(tmp_path / "a.html", image_dir=saved.parent / "set" / "train")


def test_the_page_owns_up_to_exact_copies(tmp_path):
    document = export(3)
    document["annotations"].append(document["annotations"][0] | {"id": 999})
    de.validate(document).report(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "2 objects with an exact copy" in page
    assert "No object is labelled twice" not in page
