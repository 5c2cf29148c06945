-- Precision-recall curves and their area, over the rows of `matches`.

create or replace macro average_precision(outcome, rank, interpolation := null) as
case
    when not _deteval_is_interpolation(coalesce(interpolation, '101-point')) then null
    when interpolation is null and _deteval_is_own_way(min(_deteval_seal()))
        then error('this protocol''s AP doesn''t follow from its matches; read it from the table summary')
    when count(*) filter (outcome in ('fn', 'ignored')) + count(rank) filter (outcome in ('tp', 'fp'))
        < count(*)
        then error('average_precision: each outcome must be fn, ignored, or a tp or fp that has a rank')
    when bool_or(rank > 0 and rank < 1)
        then error('average_precision: its second argument is the rank, which counts from 1, not the score')
    when _deteval_is_sound(
        _deteval_mixes_runs(_deteval_seal()),
        _deteval_repeats(case when outcome != 'ignored' then rank end)
        or _deteval_repeats(_deteval_object_of(_deteval_seal())),
        sum(_deteval_share_of(_deteval_seal(), outcome))
    )
        then _deteval_curve_ap(
            coalesce(list_where(
                generate_series(1, count(*) filter (outcome in ('tp', 'fp'))),
                list_select(
                    list(outcome = 'tp') filter (outcome in ('tp', 'fp')),
                    list_grade_up(list(rank) filter (outcome in ('tp', 'fp')))
                )
            ), []),
            count(*) filter (outcome in ('tp', 'fp')),
            count(*) filter (outcome in ('tp', 'fn')),
            coalesce(interpolation, _deteval_interpolation_of(min(_deteval_seal())), '101-point')
        )
end;

-- The counted rows of a matches table, each with its `_de_curve`: a struct of its run, if the table has
-- several, its label and its threshold. It raises unless every curve is sound.
create or replace macro _deteval_sound_rows(matches_table) as table
with _de_counted as (
    select
        *,
        struct_pack(*columns('(?i)^(run|label|iou_threshold)$')) as _de_curve,
        _deteval_seal() as _de_seal
    from query_table(matches_table)
    where outcome != 'ignored'
),

_de_sound as (
    select _de_curve
    from _de_counted
    group by _de_curve
    having _deteval_is_sound(
        _deteval_mixes_runs(_de_seal),
        _deteval_repeats(case when _de_seal is null or outcome = 'fp' then rank end)
        or _deteval_repeats(_deteval_object_of(_de_seal)),
        sum(_deteval_share_of(_de_seal, outcome))
    )
)

select * from _de_counted where (select count(*) from _de_sound) > 0;

-- One row is a counted detection on the curve of its run, class and threshold.
create or replace macro pr_curve(matches_table) as table
with _de_running as (
    select
        _de_curve,
        detection_id,
        score,
        rank,
        outcome,
        (sum((outcome = 'tp')::double) over so_far)::bigint as tp,
        (sum((outcome = 'fp')::double) over so_far)::bigint as fp,
        sum((outcome != 'fp')::integer) over (partition by _de_curve) as objects
    from _deteval_sound_rows(matches_table)
    window so_far as (partition by _de_curve order by rank rows unbounded preceding)
)

select
    unnest(_de_curve),
    * exclude (_de_curve, objects),
    tp / (tp + fp) as "precision",
    tp / nullif(objects, 0) as recall,
    max(tp / (tp + fp)) over (partition by _de_curve order by rank desc rows unbounded preceding) as envelope
from _de_running
where outcome != 'fn'
order by _de_curve, rank;

-- The rows of `matches` as they would be without the detections under a score. Those came last in their turn,
-- so no other match changes: their hits become misses, and their other rows go.
-- The shares of the rows that go pass to one that stays, so a cell is as whole as it was.
create or replace macro score_cutoff(matches_table, min_score) as table
with _de_marked as (
    select
        *,
        not _deteval_is_kept(score, label, min_score) as _de_dropped,
        _de_dropped and outcome != 'tp' as _de_goes,
        row(*columns('(?i)^(run|image_id|label|iou_threshold)$')) as _de_cell
    from (
        select * from query_table(matches_table)
        union all by name
        select null::bigint as "current_role" where false
    ) as given
),

_de_sealed as (
    select
        *,
        case
            when row_number() over (cell order by _de_goes or outcome = 'ignored', "current_role") = 1
                then sum(case when _de_goes then _deteval_share_of("current_role", outcome) end) over cell
        end as _de_passed
    from _de_marked
    window cell as (partition by _de_cell, _deteval_run_of("current_role"))
)

select
    * exclude (_de_dropped, _de_goes, _de_cell, _de_passed) replace (
        case when _de_dropped then null else detection_id end as detection_id,
        case when _de_dropped then null else score end as score,
        case when _de_dropped then null else rank end as rank,
        case when _de_dropped then null else iou end as iou,
        case when _de_dropped then 'fn' else outcome end as outcome,
        "current_role" - ("current_role" & 2097151)
        + (("current_role" + coalesce(_de_passed, 0)::bigint) & 2097151) as "current_role"
    )
from _de_sealed
where not _de_goes;

comment on macro average_precision is  -- noqa: PRS
'Aggregate: the AP of whole cells of matches at one threshold, by default under the run''s interpolation.';

comment on macro table pr_curve is
'A row per counted detection of a matches table, with cumulative tp, fp, precision, recall and envelope.';

comment on macro table score_cutoff is
'A matches table without the detections that score under min_score. Their hits become misses.';
