from dataclasses import replace

import duckdb
import pytest

from polars_deteval.validation import guard
from polars_deteval.validation.running.suites import load_suite, shipped_suite
from tests.validation.scenes import saved


@pytest.fixture
def con():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(guard.guard_sql())
        connection.execute(
            """create table "my boxes" as
            select range as image_id, 'cat' as "label", 1.0::double as x, 2 as y, 3.0::float as w, 4.5 as h,
                0.5::double as score from range(9);
            create table pictures as select range as image_id from range(9)"""
        )
        yield connection


@pytest.mark.parametrize("macro", ["checked_annotations", "checked_detections", "checked_images"])
def test_sound_rows_pass_unchanged(con, macro):
    assert con.sql(f"from {macro}('my boxes')").fetchall() == con.sql('from "my boxes"').fetchall()
    con.execute('delete from "my boxes"')
    assert con.sql(f"from {macro}('my boxes')").fetchall() == []


@pytest.mark.parametrize(
    ("macro", "change", "rule"),
    [
        *(
            (macro, change, rule)
            for macro in ("checked_annotations", "checked_detections")
            for change, rule in [
                ("x = 'nan'", "finite_box"),
                ("x = '-inf'", "finite_box"),
                ("w = 'inf'", "finite_box"),
                ("y = null", "finite_box"),
                ("h = -1", "negative_size"),
                ("image_id = null", "known_image"),
                ('"label" = null', "missing_label"),
            ]
        ),
        ("checked_detections", "score = 'nan'", "finite_score"),
        ("checked_detections", "score = 'inf'", "finite_score"),
        ("checked_images", "image_id = 0", "unique_image"),
    ],
)
def test_a_failing_row_raises_whatever_the_query_keeps(con, macro, change, rule):
    con.execute(f'update "my boxes" set {change} where image_id = 5')
    for query in ("select count(*) from {}", "select image_id from {} where image_id = 1", "from {} limit 1"):
        with pytest.raises(duckdb.Error, match=f"{rule}: ") as error:
            con.sql(query.format(f"{macro}('my boxes')")).fetchall()
        assert "--" not in str(error.value)


def test_numbers_held_as_text_are_refused(con):
    con.execute('alter table "my boxes" alter score type varchar')
    with pytest.raises(duckdb.Error, match="column_type"):
        con.sql("from checked_detections('my boxes')").fetchall()


def test_area_may_be_absent_or_null_but_not_nan(con):
    con.execute('alter table "my boxes" add area double')
    assert len(con.sql("from checked_annotations('my boxes')").fetchall()) == 9
    con.execute("""update "my boxes" set area = 'nan' where image_id = 2""")
    with pytest.raises(duckdb.Error, match="finite_box"):
        con.sql("from checked_annotations('my boxes')").fetchall()


def test_rules_between_tables(con):
    def inputs(more=""):
        return con.sql(f"from checked_inputs('my boxes', 'my boxes'{more})").fetchall()

    assert inputs() == inputs(", images_table := 'pictures', ignore_labels := ['void']") == [(True,)]
    with pytest.raises(duckdb.Error, match="ignore_label"):
        inputs(", ignore_labels := ['cat']")
    con.execute("delete from pictures where image_id = 3")
    with pytest.raises(duckdb.Error, match="known_image"):
        inputs(", images_table := 'pictures'")
    con.execute("insert into pictures values (3), (3)")
    with pytest.raises(duckdb.Error, match="unique_image"):
        inputs(", images_table := 'pictures'")


def test_the_guard_follows_the_suites(con, tmp_path, monkeypatch):
    entry = {
        "type": "expect_column_values_to_be_between",
        "kwargs": {"column": "score", "max_value": 0.5, "strict_max": True},
        "meta": {"rule": "modest", "message": "it's too sure"},
    }
    changed = load_suite(*saved(tmp_path, suite={"meta": {"table": "detections"}, "expectations": [entry]}))
    original = shipped_suite("detections").expectations
    changed = replace(changed, expectations=(*original, *changed.expectations))
    monkeypatch.setattr(guard, "shipped_suite", lambda n: changed if n == "detections" else shipped_suite(n))
    con.execute(guard.guard_sql.__wrapped__())
    with pytest.raises(duckdb.Error, match="modest: it's too sure"):
        con.sql("from checked_detections('my boxes')").fetchall()
