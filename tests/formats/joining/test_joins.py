import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_deteval as de
from polars_deteval.errors import InputError
from polars_deteval.formats import read
from polars_deteval.formats.classes.label_map import read_label_map


def flat(image_ids, labels="cat", **more):
    box = {"x": 1.0, "y": 1.0, "w": 2.0, "h": 2.0}
    return pl.DataFrame({"image_id": image_ids, "label": labels, **box, **more})


def found(image_ids, labels="cat", **more):
    return flat(image_ids, labels, score=0.5, **more)


@pytest.mark.parametrize(
    ("given", "how"),
    [
        (["val/b.jpg", "val/a.jpg"], "file name"),
        (["C:\\data\\b.jpg", "C:\\data\\a.jpg"], "file name without its folder"),
        (["b", "a"], "file stem"),
        (["b.PNG", "a.png"], "file stem"),
        (["002", "01"], "number"),
        (["2", "1"], None),
    ],
)
def test_images_join_by_name_or_number(coco, notes, given, how):
    tables = read(coco, found(given))
    assert tables.detections["image_id"].to_list() == [2, 1]
    assert [detail.startswith(f"joined by {how}") for detail in notes(tables, "image_join")] == [True] * bool(
        how
    )


def test_names_outrank_ids_that_agree_by_accident(coco, result, notes):
    images = [{"id": 1, "file_name": "b.jpg"}, {"id": 2, "file_name": "elsewhere.jpg"}]
    tables = read(coco, {"images": images, "annotations": [result(), result(image_id=2)]})
    assert tables.detections["image_id"].to_list() == [2, -1]
    assert "unknown image 'elsewhere.jpg' is shown as -1" in notes(tables, "image_join")


def test_an_unknown_image_of_another_kind_stays_unknown(coco):
    for truth in (coco, flat([1, 2])):
        tables = read(truth, found(["1", "stranger"]))
        assert tables.detections["image_id"].is_in(tables.images["image_id"].implode()).to_list() == [
            True,
            False,
        ]


def test_an_ambiguous_name_is_refused(coco):
    coco["images"][1]["file_name"] = "test/a.jpg"
    with pytest.raises(InputError, match="one to one"):
        read(coco, found(["a"]))
    with pytest.raises(InputError, match="one to one"):
        read(flat(["010", "0010"]), found([10]))


def test_ids_with_dots_are_not_cut(notes):
    tables = read(flat(["1.3.6.1"]), found(["1.3.6.1", "1.3.6.2"]))
    assert tables.images["image_id"].to_list() == ["1.3.6.1", "1.3.6.2"]


def test_without_lists_images_and_classes_are_those_seen_on_either_side():
    tables = read(flat([3], "dog"), found([3, 1], ["dog", "cat"]))
    assert (tables.images.rows(), tables.categories.rows()) == ([(1,), (3,)], [("cat",), ("dog",)])
    numbered = read(flat([1], 10), found([1, 1], [10, 9]))
    assert numbered.categories.rows() == [("9", 9), ("10", 10)]


@pytest.mark.parametrize("ids", [[1], ["a"]])
def test_either_side_may_be_empty(ids):
    for truth, detections in ((flat(ids).clear(), found(ids)), (flat(ids), []), ([], found(ids))):
        tables = read(truth, detections)
        assert tables.images["image_id"].to_list() == ids
        assert len({t["image_id"].dtype for t in (tables.images, tables.annotations, tables.detections)}) == 1


def test_an_image_list_sets_the_evaluated_images(write, coco, notes):
    lists = ([2, 3], write("a.txt", "2\r\n\r\n3\r\n"), write("b.csv", "image_id\n2\n3"), pl.Series([2, 3]))
    for images in lists:
        tables = read(coco, found([1, 2, 3, 4]), images=images)
        assert tables.images["image_id"].to_list() == [2, 3]
        assert tables.annotations["image_id"].to_list() == [2]
        assert tables.detections["image_id"].to_list() == [2, 3, 4]
        assert notes(tables, "outside_image_list") == ["image 1"] * 2
    assert read(coco, images=["b.jpg"]).images.rows() == [(2, "val/b.jpg", 400, 200)]
    with pytest.raises(InputError, match="lists none of the truth's images"):
        read(coco, images=["z.jpg"])


def test_a_list_lends_its_ids_to_a_truth_of_file_names(coco):
    tables = read(flat(["b"]), found([2]), images=coco)
    assert tables.annotations["image_id"].to_list() == tables.detections["image_id"].to_list() == [2]


def test_classes_join_by_name_where_both_sides_have_names(coco, result, notes):
    document = {"categories": [{"id": 1, "name": "dog"}], "annotations": [result()]}
    tables = read(coco, document)
    assert (tables.detections["label"][0], tables._provenance.label_offset) == ("dog", None)
    assert len(notes(tables, "label_join")) == 1
    assert read(coco, document, label_offset=0).detections["label"][0] == "cat"


def test_an_offset_is_added_to_the_detections_ids(coco):
    tables = read(coco, found([1, 1], [0, 2]), label_offset=1)
    assert tables.detections.select("label", "category_id").rows() == [("cat", 0), ("3", 2)]
    assert tables._provenance.label_offset == 1


def test_a_label_map_names_the_side_that_has_only_ids():
    names = ["cat", "dog"]
    assert read(flat([1], "dog"), found([1], 1), label_map=names).detections["label"][0] == "dog"
    assert read(flat([1], 1), found([1], "dog"), label_map=names).annotations["label"][0] == "dog"
    for truth, detections in ((flat([1], "dog"), found([1], 1)), (flat([1], 1), found([1], "dog"))):
        with pytest.raises(InputError, match="`label_map=`"):
            read(truth, detections)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", {"cat": 0, "no": 1}),
        ("a.json", {"0": "cat", "1": "no"}),
        ("a.json", ["cat", "no"]),
        ("a.names", "\ufeffcat\r\nno \r\n\r\n"),
        ("data.yaml", "names: [cat, no]"),
    ],
)
def test_label_map_files(write, name, content):
    assert read_label_map(write(name, content)) == {0: "cat", 1: "no"}


@pytest.mark.parametrize(
    ("name", "content"), [("a.txt", "cat\n\ndog"), ("a.json", {"a": 1, "b": 1}), ("a.json", 3)]
)
def test_unclear_label_maps_are_refused(write, name, content):
    with pytest.raises(InputError, match=name):
        read_label_map(write(name, content))


def test_two_classes_with_one_name_stay_two(coco, notes):
    coco["categories"][1]["name"] = "cat"
    for detections in (found([1], 2), found([1], "cat", category_id=2), found([1], "cat (2)")):
        tables = read(coco, detections)
        assert tables.annotations["label"].to_list() == ["cat (1)", "cat (2)"]
        assert tables.detections["label"].to_list() == ["cat (2)"]
        assert len(notes(tables, "repeated_label")) == 2
    with pytest.raises(InputError, match="could be any of"):
        read(coco, found([1], "cat"))
    del coco["annotations"][0]
    assert read(coco, found([1], "cat")).detections["label"].to_list() == ["cat (2)"]


def test_an_unknown_id_never_passes_for_a_class_named_by_digits(coco):
    coco["categories"] = [{"id": 1, "name": "3"}, {"id": 2, "name": "4"}]
    assert read(coco, found([1, 1], [1, 3])).detections["label"].to_list() == ["3", "id 3"]
    assert read(coco, found([1], "3")).detections["label"].to_list() == ["3"]


def test_metadata_joins_by_id_name_or_stem(write, coco, notes):
    for text in (
        "image_id,site\n2,north\n9,x",
        "Filename;site\nb.jpg;north\nz.jpg;x",
        "stem,site\nb,north\nz,x",
    ):
        tables = read(coco, metadata=write("sites.csv", text))
        assert tables.images["site"].to_list() == [None, "north"]
        assert (notes(tables, "metadata_missing"), len(notes(tables, "metadata_unmatched"))) == (["1"], 1)


def test_metadata_never_repeats_or_overwrites_an_image(notes):
    def joined(**sidecar):
        images = pl.DataFrame({"image_id": ["a", "b"], "site": ["x", "y"]})
        return read(flat(["a"]), images=images, metadata=pl.DataFrame(sidecar))

    tables = joined(file_name=["b.png", "a.png", "a.png"], site="z")
    assert tables.images.select("image_id", "site", "site_2").rows() == [("a", "x", "z"), ("b", "y", "z")]
    assert notes(tables, "renamed_column")
    with pytest.raises(InputError, match="differing rows"):
        joined(image_id=["a", "a"], site=["p", "q"])
    with pytest.raises(InputError, match="names none of the images"):
        joined(image_id=["c"], site=["p"])


def test_tables_serve_as_the_truth_of_other_detections(coco, result):
    coco["annotations"][1] |= {"id": 7, "area": "big"}
    earlier = read(coco, [result(score="high")])
    again, direct = read(earlier, [result(category_id=2)]), read(coco, [result(category_id=2)])
    for name in ("images", "categories", "annotations", "detections"):
        assert_frame_equal(getattr(again, name), getattr(direct, name))
    assert_frame_equal(again._provenance.notes, direct._provenance.notes)
    assert read(earlier) is earlier
    narrowed = read(earlier, images=[1])
    assert_frame_equal(narrowed.detections, earlier.detections)
    assert narrowed._provenance.notes.filter(rule="column_type").height == 2
    assert narrowed._provenance.label_offset == 0


def frames(videos, numbers, **more):
    return flat(numbers, **more).rename({"image_id": "frame"}).with_columns(sequence=pl.Series(videos))


def test_a_frame_is_half_of_a_key(tmp_path):
    truth, detections = frames(["A", "B"], [1, 2]), frames(["A", "B", "B"], ["001", "1", "2"], score=0.5)
    sidecar = truth.select("sequence", "frame", light=pl.Series(["day", "night"]))
    tables = read(truth, detections, metadata=sidecar)
    assert tables.detections["image_id"].to_list() == ["A/1", "B/1", "B/2"]
    assert tables.images.select("image_id", "light").rows() == [
        ("A/1", "day"),
        ("B/2", "night"),
        ("B/1", None),
    ]
    assert read(frames(["A"], [1]), frames(["B"], [1], score=0.5)).images["sequence"].to_list() == ["A", "B"]
    swapped = frames(["A", "B"], [2, 1], score=0.5)
    swapped.write_parquet(tmp_path / "d.parquet")
    assert de.evaluate(truth, tmp_path / "d.parquet", memory_limit="1GB").metrics["AP"] == 0


def test_a_frame_alone_joins_one_video_and_no_more(coco):
    assert read(flat([1]), frames(["A", "A"], [1, 7], score=0.5)).images["image_id"].to_list() == [1, 7]
    assert read(frames(["A"], [1]), found([1])).detections["image_id"].to_list() == ["A/1"]
    for sides in ((frames(["A", "B"], [1, 1]), found([1])), (coco, frames(["A", "B"], [1, 1], score=0.5))):
        with pytest.raises(InputError, match="one to one"):
            read(*sides)


def test_one_id_in_two_cameras_is_noted(notes):
    [note] = notes(read(flat([1, 1, 2], camera=["A", "B", "B"])), "unjoined_images")
    assert note.startswith("image 1 has rows of more than one camera")


def test_a_folder_that_tells_images_apart_is_not_dropped():
    tables = read(flat(["cam0/1.jpg", "cam1/2.jpg"]), found(["cam0/1.jpg", "cam0/2.jpg"]))
    assert tables.detections["image_id"].to_list() == ["cam0/1.jpg", "cam0/2.jpg"]
    tables = read(flat(["cam0/1.jpg", "cam1/1.jpg"]), found(["/data/cam1/1.png", "/data/cam0/1.png"]))
    assert tables.detections["image_id"].to_list() == ["cam1/1.jpg", "cam0/1.jpg"]
    tables = read(flat(["old/cam0/1.jpg", "old/cam1/1.jpg"]), found(["new/cam1/1.jpg"]))
    assert tables.detections["image_id"].to_list() == ["old/cam1/1.jpg"]


@pytest.mark.parametrize(
    ("spelling", "changed", "noted"),
    [
        ("IMG_{}", 1, 1),
        ("img-00{}", 1, 1),
        ("img_{}.jpg.png", 1, 1),
        ("img_{}_pred", 10, 10),
        ("img_{}_pred", 3, 3),
        ("background_{}", 1, 0),
    ],
)
def test_names_that_do_not_join_a_flat_truth_are_noted(notes, spelling, changed, noted):
    names = [f"img_{n}" for n in range(10)]
    tables = read(flat(names), found([spelling.format(n) for n in range(changed)] + names[changed:]))
    assert len(notes(tables, "unjoined_images")) == noted


def test_false_positives_on_empty_images_are_not_unjoined(notes):
    assert not notes(read(flat([1, 2, 3]), found(range(20))), "unjoined_images")
