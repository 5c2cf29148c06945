-- Exact greedy matching: ranked, pairs, assignments, matches. core/matching.py does the same in Polars.
-- Each step takes the names of the tables that the earlier steps gave.

-- Whether an object belongs in the recall denominator of a size range.
create or replace macro _deteval_is_counted(iscrowd, ignored, area, low, high) as
not iscrowd and not ignored and area between low and high;

-- Whether a detection, left unmatched, is a false positive in a size range.
create or replace macro _deteval_is_charged(under_cap, in_slice, area, low, high) as
under_cap and in_slice and area between low and high;

-- One row is a detection, with its `rank` in the one total order and its `place` within its image and class.
create or replace macro _deteval_ranked(detections_table, settings_table) as table
with ordered as (
    select
        *,
        row_number() over (order by score desc, image_id asc, position asc) as rank,
        row_number() over (partition by image_id, label order by score desc, position asc) as place
    from query_table(detections_table)
)

select *, coalesce(place <= (select max_detections from query_table(settings_table)), true) as under_cap
from ordered;

-- One row is a detection and an object that it may take at the lowest threshold.
create or replace macro _deteval_pairs(objects_table, ranked_table, settings_table) as table
with targets as (
    select object, image_id, label, x, y, w, h, iscrowd from query_table(objects_table) where not region
    union all
    -- An ignore region is a crowd for every class detected in its image.
    select object, image_id, classes.label, x, y, w, h, iscrowd
    from query_table(objects_table) as regions
    inner join (select distinct image_id, label from query_table(ranked_table)) as classes using (image_id)
    where regions.region
),

near as (
    select
        found.image_id,
        found.label,
        found.rank,
        targets.object,
        targets.iscrowd,
        _deteval_overlap(
            found.x, found.y, found.w, found.h, targets.x, targets.y, targets.w, targets.h,
            targets.iscrowd, (select voc::integer from query_table(settings_table))
        ) as iou
    from query_table(ranked_table) as found
    inner join targets
        on
            found.image_id = targets.image_id
            and found.label = targets.label
            -- Boxes over a pixel apart share nothing, even as inclusive pixels: no need for the arithmetic.
            and found.x <= targets.x + targets.w + 1 and found.x + found.w + 1 >= targets.x
            and found.y <= targets.y + targets.h + 1 and found.y + found.h + 1 >= targets.y
    where found.under_cap
),

reaching as (
    select * from near where iou >= (select thresholds[1].cutoff from query_table(settings_table))
)

select * exclude (iscrowd) from reaching where iscrowd or not (select voc from query_table(settings_table))
union all
-- Under VOC rules a detection looks only at its best object, the first on a tie. Crowds take the rest.
select * exclude (iscrowd)
from reaching
where not iscrowd and (select voc from query_table(settings_table))
qualify row_number() over (partition by rank order by iou desc, object asc) = 1;

-- One row is a detection and the object that it takes, for one size range and threshold.
create or replace macro _deteval_assignments(objects_table, pairs_table, settings_table) as table
with thresholds as (
    select unnest(thresholds, recursive := true) from query_table(settings_table)
),

-- What each object is in each size range. A crowd is never used up, nor is a VOC difficult object.
roles as (
    select
        objects.object,
        objects.iscrowd,
        sizes.size,
        settings.voc,
        _deteval_is_counted(objects.iscrowd, objects."ignore", objects.area, sizes.low, sizes.high)
            as counted,
        objects.iscrowd or (settings.voc and objects."ignore") as reusable
    from query_table(objects_table) as objects
    cross join (select unnest(sizes, recursive := true) from query_table(settings_table)) as sizes
    cross join query_table(settings_table) as settings
),

-- A detection with several candidates may fall back, so it and all the suitors of its objects take turns.
with_choice as (
    select *, count(*) over (partition by rank) > 1 as has_choice from query_table(pairs_table)
),

pairs as (
    select
        with_choice.*,
        roles.reusable,
        case when roles.reusable then has_choice else bool_or(has_choice) over (partition by object) end
            as contested,
        coalesce(max(case when not roles.reusable then iou end) over (
            partition by object order by rank rows between unbounded preceding and 1 preceding
        ), 0) as earlier_iou
    from with_choice
    inner join roles using (object)
    where roles.size = 'all'
),

-- Where no suitor has another candidate, a detection wins the thresholds that no earlier suitor reaches.
uncontested as (
    select roles.size, thresholds.iou_threshold, pairs.rank, object, pairs.iou, roles.counted
    from pairs
    inner join thresholds on pairs.iou >= thresholds.cutoff and pairs.earlier_iou < thresholds.cutoff
    inner join roles using (object)
    where not pairs.contested
),

-- Under COCO rules any counted object comes before any ignored one, and on equal overlap the later wins.
-- Under VOC rules the one object comes before the crowds, and the earlier crowd wins.
choices as (
    select
        pairs.image_id,
        pairs.label,
        roles.size,
        pairs.rank,
        list_sort(list({
            'last_resort': case when roles.voc then roles.iscrowd else not roles.counted end,
            'negated_iou': -pairs.iou,
            'tie_break': case when roles.voc then object else -object end,
            'object': case when roles.reusable then -object else object end::integer
        })) as candidates
    from pairs
    inner join roles using (object)
    where pairs.contested
    group by all
),

queues as (
    select
        size,
        list_grade_up(list(rank)) as turn_order,
        list_select(list(rank), turn_order) as ranks,
        list_select(list(candidates), turn_order) as turns
    from choices
    group by image_id, label, size
),

taken as (
    select
        queues.size,
        thresholds.iou_threshold,
        unnest(queues.ranks) as rank,
        abs(unnest(_deteval_greedy(
            list_transform(queues.turns, lambda _candidates: list_transform(
                list_filter(_candidates, lambda _candidate: -_candidate.negated_iou >= thresholds.cutoff),
                lambda _candidate: _candidate.object
            ))
        ))) as object
    from queues
    cross join thresholds
)

select * from uncontested
union all
select size, taken.iou_threshold, rank, object, pairs.iou, roles.counted
from taken
inner join pairs using (rank, object)
inner join roles using (object, size);

-- One row is a detection, or a missed object, at one threshold: `matches`, with the centre of the box.
create or replace macro _deteval_matches(objects_table, detections_table, settings_table) as table
with _de_all_sizes as (
    select * replace (sizes[:1] as sizes), sizes[1].low as low, sizes[1].high as high
    from query_table(settings_table)
),

_de_ranked as (select * from _deteval_ranked(detections_table, '_de_all_sizes')),

_de_pairs as (select * from _deteval_pairs(objects_table, '_de_ranked', '_de_all_sizes')),

_de_assignments as (select * from _deteval_assignments(objects_table, '_de_pairs', '_de_all_sizes')),

_de_steps as (select low, high, unnest(thresholds).iou_threshold as iou_threshold from _de_all_sizes)

select
    found.image_id,
    found.label,
    steps.iou_threshold,
    found.detection_id,
    objects.annotation_id,
    found.score,
    found.rank,
    assignments.iou,
    case
        when assignments.counted then 'tp'
        when assignments.object is not null then 'ignored'
        when _deteval_is_charged(found.under_cap, found.in_slice, found.w * found.h, steps.low, steps.high)
            then 'fp'
        else 'ignored'
    end as outcome,
    found.x + found.w / 2 as centre_x,
    found.y + found.h / 2 as centre_y
from _de_ranked as found
cross join _de_steps as steps
left join _de_assignments as assignments
    on found.rank = assignments.rank and steps.iou_threshold = assignments.iou_threshold
left join query_table(objects_table) as objects on assignments.object = objects.object

union all by name

select
    objects.image_id,
    objects.label,
    steps.iou_threshold,
    objects.annotation_id,
    'fn' as outcome,
    objects.x + objects.w / 2 as centre_x,
    objects.y + objects.h / 2 as centre_y
from query_table(objects_table) as objects
cross join _de_steps as steps
anti join _de_assignments as assignments
    on objects.object = assignments.object and steps.iou_threshold = assignments.iou_threshold
where _deteval_is_counted(objects.iscrowd, objects."ignore", objects.area, steps.low, steps.high);

create or replace macro match_boxes(
    annotations_table, detections_table, protocol, object_slice := true, detection_slice := true
) as table
with _de_settings as (select * from _deteval_settings(protocol, null)),

_de_objects as (
    select * from _deteval_objects(annotations_table, detections_table, '_de_settings', object_slice)
),

_de_detections as (select * from _deteval_detections(detections_table, '_de_settings', detection_slice))

select * exclude (centre_x, centre_y) from _deteval_matches('_de_objects', '_de_detections', '_de_settings');

comment on macro table match_boxes is  -- noqa: PRS
'The matches of two tables under a protocol. Objects outside object_slice, a condition, are ignored.';
