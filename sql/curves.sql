-- Precision-recall curves and their area, over the rows of `matches`.

create or replace macro average_precision(outcome, rank, interpolation := '101-point') as
case
    when not _deteval_is_interpolation(interpolation) then null
    when count(*) filter (outcome in ('fn', 'ignored')) + count(rank) filter (outcome in ('tp', 'fp'))
        < count(*)
        then error('average_precision: each outcome must be fn, ignored, or a tp or fp that has a rank')
    when bool_or(rank > 0 and rank < 1)
        then error('average_precision: its second argument is the rank, which counts from 1, not the score')
    when list_unique(list(rank) filter (outcome in ('tp', 'fp'))) < count(*) filter (outcome in ('tp', 'fp'))
        then error(
            'average_precision: a group holds the same rank twice, so it mixes IoU thresholds or '
            || 'repeats rows; group by iou_threshold as well, or filter on one'
        )
    when count(*) filter (outcome in ('tp', 'fn')) > 0
        then (
            _deteval_area(
                coalesce(list_where(
                    generate_series(1, count(*) filter (outcome in ('tp', 'fp'))),
                    list_select(
                        list(outcome = 'tp') filter (outcome in ('tp', 'fp')),
                        list_grade_up(list(rank) filter (outcome in ('tp', 'fp')))
                    )
                ), []),
                count(*) filter (outcome in ('tp', 'fn')),
                interpolation
            ) + _deteval_extension(
                count(*) filter (outcome = 'tp'),
                count(*) filter (outcome in ('tp', 'fp')),
                count(*) filter (outcome in ('tp', 'fn')),
                interpolation
            )
        ) / _deteval_sample_count(count(*) filter (outcome in ('tp', 'fn')), interpolation)
end;

-- One row is a counted detection on the curve of its class and threshold.
create or replace macro pr_curve(matches_table) as table
with _de_running as (
    select
        label,
        iou_threshold,
        detection_id,
        score,
        rank,
        outcome,
        (sum((outcome = 'tp')::double) over so_far)::bigint as tp,
        (sum((outcome = 'fp')::double) over so_far)::bigint as fp,
        sum((outcome != 'fp')::integer) over (partition by label, iou_threshold) as objects,
        rank = lag(rank) over so_far as repeated
    from query_table(matches_table)
    where outcome != 'ignored'
    window so_far as (partition by label, iou_threshold order by rank rows unbounded preceding)
)

select
    * exclude (objects, repeated),
    tp / (tp + fp) as "precision",
    tp / nullif(objects, 0) as recall,
    max(tp / (tp + fp)) over (
        partition by label, iou_threshold order by rank desc rows unbounded preceding
    ) as envelope
from _de_running
where
    case
        when repeated then error('pr_curve: a curve holds the same rank twice; remove the repeated rows')
        else outcome != 'fn'
    end
order by label, iou_threshold, rank;

-- The rows of `matches` as they would be without the detections under a score. Those came last in their turn,
-- so no other match changes: their hits become misses, and their other rows go.
create or replace macro score_cutoff(matches_table, min_score) as table
with _de_marked as (
    select *, not _deteval_is_kept(score, label, min_score) as _de_dropped from query_table(matches_table)
)

select
    * exclude (_de_dropped) replace (
        case when _de_dropped then null else detection_id end as detection_id,
        case when _de_dropped then null else score end as score,
        case when _de_dropped then null else rank end as rank,
        case when _de_dropped then null else iou end as iou,
        case when _de_dropped then 'fn' else outcome end as outcome
    )
from _de_marked
where not _de_dropped or outcome = 'tp';

comment on macro average_precision is  -- noqa: PRS
'Aggregate: the AP of rows of matches at one threshold. To drop low scores use score_cutoff, never a filter.';

comment on macro table pr_curve is
'A row per counted detection of a matches table, with cumulative tp, fp, precision, recall and envelope.';

comment on macro table score_cutoff is
'A matches table without the detections that score under min_score. Their hits become misses.';
