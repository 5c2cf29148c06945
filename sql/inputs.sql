-- A user's own tables, checked and brought into the form that the steps of matching.sql read.
-- A CTE hides a table of its name, so those in scope where a user's table is read carry a prefix.
-- A slice is a condition on the table's own columns, and `run_by` is an expression over them.

-- A value's type, with one name for all integers and one for all text.
create or replace macro _deteval_kind(given) as
regexp_replace(regexp_replace(typeof(given), '^U?[A-Z]*INT(EGER)?$', 'INTEGER'), '(?s)^ENUM.*', 'VARCHAR');

-- A name without its letter case, spaces, underscores and inner hyphens.
create or replace macro _deteval_folded(given) as regexp_replace(lower(given), '[\s_]|\b-\b', '', 'g');

-- A flag as the readers take it. A plain cast would make NaN and 0.3 true.
create or replace macro _deteval_flag(given) as
case
    when lower(trim(given::varchar)) in ('true', 't', 'yes', 'y') or try_cast(given::varchar as double) = 1
        then true
    when lower(trim(coalesce(given::varchar, ''))) in ('', 'false', 'f', 'no', 'n') then false
    when try_cast(given::varchar as double) = 0 then false
    else error('column_type: iscrowd, ignore and difficult must be 0, 1, true or false')
end;

-- Whether a score reaches a cut-off: a number, null for none, or a map or struct from labels to numbers.
-- A label that is not named keeps all its detections, and one whose cut-off is null keeps none.
-- Detections under a cut-off come last in their turn, so dropping them changes no other match.
create or replace macro _deteval_is_kept(score, label, min_score) as
case
    when score is null or min_score is null then true
    when json_type(to_json(min_score)) != 'OBJECT' then score >= (to_json(min_score) ->> '$')::double
    when label::varchar not in json_keys(to_json(min_score)) then true
    else coalesce(score >= (to_json(min_score)::map (varchar, double))[label::varchar], false)
end;

-- One row is a detection, with its `rank` in the one total order and its `place` within its image and class.
-- It `takes_part` unless it is over the cap or `left_out`.
create or replace macro _deteval_ranked(detections_table, settings_table) as table
with ranked as (
    select *, row_number() over (order by run asc, score desc, image_id asc, position asc) as rank
    from query_table(detections_table)
),

placed as (
    select *, row_number() over (partition by run, image_id, label order by rank) as place from ranked
),

-- The usual cap needs only `place`. Any other is counted here, which costs another sort.
capped_together as (
    select
        run,
        position,
        score,
        cap_drops_ties,
        max_detections,
        case when cap_per != 'class' then image_id end as image_id_or_all,
        case when cap_per != 'image' then label end as label_or_all
    from query_table(detections_table)
    cross join query_table(settings_table)
    where cap_per != 'image and class' or cap_drops_ties
),

over_other_cap as (
    select position
    from capped_together
    window
        by_score as (partition by run, image_id_or_all, label_or_all order by score desc),
        by_row as (partition by run, image_id_or_all, label_or_all order by score desc, position asc)
    qualify
        case when cap_drops_ties then count(*) over by_score else row_number() over by_row end
        > max_detections
)

select
    placed.*,
    not placed.left_out and case
        when settings.cap_per = 'image and class' and not settings.cap_drops_ties
            then coalesce(placed.place <= settings.max_detections, true)
        else placed.position not in (select position from over_other_cap)
    end as takes_part
from placed
cross join query_table(settings_table) as settings;

-- One row is a true object or an ignore region in a run. `object` rises with its place in the table, which
-- breaks ties.
create or replace macro _deteval_objects(
    annotations_table, detections_table, images_table, ranked_table, settings_table, slice
) as table
with _de_numbered_annotations as (
    select *, row_number() over () as _de_row from _deteval_boxed(annotations_table)
),

_de_annotation_rows as (
    select *, coalesce(slice, false) as _de_in_slice
    from _deteval_checked_annotations('_de_numbered_annotations')
    -- A union by name adds the optional columns where the table lacks them.
    union all by name
    select
        null::bigint as annotation_id, null as area, null as iscrowd, null as "ignore", null as difficult,
        null as left_out, null as group_of, null as subset, null as source_ignore
    where false
),

-- The tables of a saved run have the protocol's settings applied already, and say so in these columns.
_de_flagged_annotations as (
    select
        given.*,
        list_bool_or(list_transform(
            [unpack(columns('(?i)^is[ _-]?crowd$')::varchar)], lambda _flag: _deteval_flag(_flag)
        )) as _de_crowd,
        case
            when given.source_ignore is not null then _deteval_flag(given."ignore")
            when settings.count_ignored then false
            else _deteval_flag(given."ignore") or _deteval_flag(given.difficult)
        end as _de_ignore
    from _de_annotation_rows as given
    cross join query_table(settings_table) as settings
),

_de_marked_annotations as (
    select
        given.*,
        settings.drops_ignored and (_de_crowd or _de_ignore) as _de_dropped,
        settings.merges_identical and settings.geometry = 'box' and row_number() over (
            partition by
                given.image_id, given.label, given.x, given.y, given.w, given.h, _de_crowd, _de_ignore
            order by given._de_row
        ) > 1 as _de_repeated,
        coalesce(
            case when settings.marks_objects then try_cast(given.left_out as boolean) end,
            (_de_dropped or _de_repeated) and given.label::varchar not in settings.ignore_labels
        ) as _de_left_out
    from _de_flagged_annotations as given
    cross join query_table(settings_table) as settings
),

-- Class 1 would never meet class 1.0 or 'cat', and ids as text would break ties in another order.
_de_clash as (
    select
        case
            when _deteval_kind(truth.image_id) != _deteval_kind(found.image_id) then 'image_id'
            when _deteval_kind(truth.label) != _deteval_kind(found.label) and not settings.class_agnostic
                then 'label'
        end as name
    from (select * from query_table(annotations_table) limit 1) as truth  -- noqa: AM09
    cross join (select * from query_table(detections_table) limit 1) as found  -- noqa: AM09
    cross join query_table(settings_table) as settings
),

_de_true_labels as (select distinct label::varchar as label from _de_annotation_rows),

_de_found_labels as (select distinct run, label from query_table(ranked_table)),

-- One row is a class that a run always spells otherwise than the truth does, so that it can't match.
_de_twins as (
    select found.label, truth.label as true_label
    from _de_found_labels as found
    inner join _de_true_labels as truth on _deteval_folded(found.label) = _deteval_folded(truth.label)
    where
        found.label not in (select label from _de_true_labels)
        and not exists (from _de_found_labels as own where own.run = found.run and own.label = truth.label)
        and not (select class_agnostic from query_table(settings_table))
),

-- One row is a run that is mostly on images that the truth doesn't know. One or two may well be empty.
_de_strays as (
    select found.run
    from query_table(ranked_table) as found
    left join (select distinct image_id::varchar as id from _de_annotation_rows) as known
        on found.image_id::varchar = known.id
    group by found.run
    having count(known.id) * 2 < count(*) and count(distinct found.image_id) - count(distinct known.id) > 2
)

select
    runs.run,
    given._de_row + runs.number * (select count(*) from _de_annotation_rows) as object,
    case
        when (select count(distinct annotation_id) = count(*) from _de_annotation_rows)
            then given.annotation_id
        else cast_to_type(given._de_row, given.annotation_id)
    end as annotation_id,
    given.image_id,
    list_contains(settings.ignore_labels, given.label::varchar) as region,
    case when settings.class_agnostic then 'object' else given.label::varchar end as label,
    given.x,
    given.y,
    given.w,
    given.h,
    coalesce(given.area::double, given.w * given.h) as area,
    given._de_crowd or list_contains(settings.ignore_labels, given.label::varchar) as iscrowd,
    given._de_ignore or given._de_left_out or not given._de_in_slice as "ignore",
    given._de_left_out as left_out,
    settings.marked and coalesce(try_cast(given.group_of as boolean), false) as group_of,
    case when settings.marked then given.subset::varchar end as subset
from _de_marked_annotations as given
cross join _deteval_runs(ranked_table) as runs
cross join query_table(settings_table) as settings
where (
    select
        case
            when
                (select marked from query_table(settings_table))
                and (select count(group_of) < count(*) from _de_annotation_rows)
                then error(
                    (select name from query_table(settings_table)) || ' marks rows before it matches them, '
                    || 'which SQL can''t do; give the tables of a run that was saved under it'
                )
            when (select name from _de_clash) is not null
                then error(
                    'column_type: ' || (select name from _de_clash) || ' has one type in the annotations '
                    || 'and another in the detections; cast or map one of them'
                )
            when exists (from _de_twins)
                then error((
                    select min('the detections'' class ''' || label || ''' is ''' || true_label)
                    from _de_twins
                ) || ''' in the annotations; spell it one way')
            when images_table is null and exists (from _de_strays) and exists (from _de_annotation_rows)
                then error(
                    'most detections are on images that have no annotation, and would all be false; keep '
                    || 'only the detections of labelled images or, if the others are truly empty, list all '
                    || 'the images in a table and give its name as images_table'
                )
            else ok
        end
    from checked_inputs(
        annotations_table,
        detections_table,
        images_table,
        ignore_labels := (select ignore_labels from query_table(settings_table))
    )
);

-- One row is a ranked detection. `position` is its place in the table, which breaks ties.
create or replace macro _deteval_detections(detections_table, settings_table, slice, run_by) as table
with _de_numbered_detections as (
    select *, row_number() over () as _de_row from _deteval_boxed(detections_table)
),

_de_detection_rows as (
    select
        *,
        coalesce(slice, false) as _de_in_slice,
        struct_extract(
            { 'true': 0, 'false': run_by::varchar }, (typeof(run_by) in ('NULL', '"NULL"'))::varchar
        ) as _de_run
    from _deteval_checked_detections('_de_numbered_detections')
    union all by name
    select
        null::bigint as detection_id, null as area, null as left_out, null as forgiven, null as subset,
        null as model
    where false
),

-- One row is an image of a run, and says of each column that is named like a run's whether it varies there.
_de_by_image as (
    select count(distinct hash(columns(
        '(?i)^((model|run|checkpoint|ckpt|epoch|experiment)[ _-]?(name|id|version|path)?|version)$'
    ))) > 1
    from _de_detection_rows
    group by _de_run, image_id
),

-- One row, with the `name` of a column that tells several runs apart in some image, if any does.
_de_pooled as (
    select list_filter(json_keys(varies), lambda _name: (varies ->> _name)::boolean)[1] as name  -- noqa: PRS
    from (
        select to_json(_de_any) as varies from (select bool_or(columns(*)) from _de_by_image) as _de_any
    ) as by_name
),

_de_runs_checked as (
    select
        case
            when count(_de_run) < count(*) then error('run_by is null for some detections; give each its run')
            when min(_de_run) = max(_de_run) and list_contains(
                (
                    select json_keys(to_json(_de_one))
                    from (select * from _de_numbered_detections limit 1) as _de_one  -- noqa: AM09
                ),
                max(_de_run)::varchar
            ) then error('run_by takes a column, not its name in quotes; write run_by := ' || max(_de_run))
            when max(name) is not null
                then error(
                    'several_runs: an image has detections with several values of the column ' || max(name)
                    || '; score each by itself with run_by := ' || max(name) || ', or join two columns, '
                    || 'as in run_by := concat_ws(''/'', model, epoch); if they are one ensemble, '
                    || 'leave the column out'
                )
            else true
        end as ok
    from _de_detection_rows
    cross join _de_pooled
),

_de_unranked as (
    select
        given._de_run as run,
        given._de_row as position,
        case
            when (
                select least(count(distinct row(_de_run, detection_id)), count(detection_id)) = count(*)
                from _de_detection_rows
            ) then given.detection_id
            else cast_to_type(given._de_row, given.detection_id)
        end as detection_id,
        given.image_id,
        case when settings.class_agnostic then 'object' else given.label::varchar end as label,
        given.x,
        given.y,
        given.w,
        given.h,
        -- Under boxes, a column `area` is metadata.
        coalesce(
            case when settings.geometry != 'box' then given.area::double end,
            given.w * given.h
        ) as area,
        given.score::double as score,
        case when settings.marked then given.subset::varchar end as subset,
        settings.marked and coalesce(try_cast(given.left_out as boolean), false) as left_out,
        (settings.marked and coalesce(try_cast(given.forgiven as boolean), false)) or not given._de_in_slice
            as forgiven
    from _de_detection_rows as given
    cross join query_table(settings_table) as settings
    where (select ok from _de_runs_checked)
)

select * from _deteval_ranked('_de_unranked', settings_table);
