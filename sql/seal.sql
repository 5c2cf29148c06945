-- The seal: a check value on each row of `matches`, by which an aggregate can tell that its group is unsound.
-- AP is right only for whole cells of one run. A cell is the counted rows of an image and a class at a
-- threshold.
--
--   bits 59 to 62   the protocol's interpolation, or 0 if its AP doesn't follow from matches, and its average
--   bits 50 to 58   a mark of the run: the sum of the ranks of all its hits
--   bit 49          whether the row's detection is a false positive at every threshold
--   bits 21 to 48   for a hit or a miss, the number of its object, from 1, which a curve can hold only once
--   bits 0 to 20    a pseudo-random share. A whole cell's sum to 0; a part's do so once in two million.
--
-- Each counted row has a noise. A cell's objects are its carriers, or if it has none, all its rows are. A
-- share is the row's noise times the number of carriers, and each carrier takes off the sum of the cell's
-- noise.
--
-- The column is called `current_role`. Where a table lacks a column of that name, DuckDB gives a word in its
-- place. Under any other name, `average_precision(outcome, rank)` would fail on a table that was made by
-- hand. The saved view (file/matches.sql) and matching/seal.py compute the same values.

-- The seal of the caller's row, or null.
create or replace macro _deteval_seal() as try_cast(current_role as bigint);

create or replace macro _deteval_interpolations() as
['101-point', '11-point', 'all-points', 'raw', 'trapezoid', 'trapezoid-extended'];

create or replace macro _deteval_interpolation_of(seal) as
list_extract(_deteval_interpolations(), seal >> 60);

-- Whether the benchmark reads its curves in its own way, so that AP doesn't follow from matches.
create or replace macro _deteval_is_own_way(seal) as seal >> 60 = 0;

create or replace macro _deteval_is_pooled(seal) as (seal >> 59) & 1 = 1;

create or replace macro _deteval_run_of(seal) as seal >> 50;

create or replace macro _deteval_is_always_false(seal) as (seal >> 49) & 1 = 1;

create or replace macro _deteval_object_of(seal) as nullif((seal >> 21) & 268435455, 0);

create or replace macro _deteval_share_of(seal, outcome) as
case when outcome != 'ignored' then seal & 2097151 end;

-- The rows of `_deteval_matches` as users get them: each run's ranks start at 1, and each row has its seal.
create or replace macro _deteval_sealed(matches_table, objects_table, ranked_table, settings_table) as table
with _de_numbers as (
    select annotation_id, row_number() over (order by annotation_id) as number
    from (select distinct annotation_id from query_table(objects_table)) as ids
),

_de_outcomes as materialized (
    select matches.* exclude (object) replace (matches.rank - starts.rank + 1 as rank)
    from query_table(matches_table) as matches
    left join (select run, min(rank) as rank from query_table(ranked_table) group by run) as starts
        on matches.run = starts.run
),

_de_takers as (
    select run, rank, count(*) filter (outcome = 'tp') as hits
    from _de_outcomes
    where annotation_id is not null and rank is not null
    group by all
),

_de_noisy as (
    select
        matches.*,
        matches.outcome = 'fp' and takers.hits is null as is_always_false,
        case when matches.outcome != 'ignored' then numbers.number end as number,
        case
            when matches.outcome = 'fp' then matches.rank * 2
            when matches.outcome != 'ignored' then numbers.number * 2 + 1
        end * 950706376 % 2147483647 as mixed,
        mixed * mixed % 2147483647 as noise
    from _de_outcomes as matches
    left join _de_numbers as numbers on matches.annotation_id = numbers.annotation_id
    left join _de_takers as takers on matches.run = takers.run and matches.rank = takers.rank
),

_de_cells as (
    select
        run, image_id, label, iou_threshold,
        count(number) as objects, count(noise) as size, sum(noise) as total
    from _de_noisy
    group by all
)

select
    unnest(_deteval_with_run(matches.run, { 'image_id': matches.image_id })),
    matches.* exclude (run, image_id, is_always_false, number, mixed, noise),
    (
        select
            (list_position(_deteval_interpolations(), interpolation)::bigint << 60)
            + ((average = 'pooled')::bigint << 59)
        from query_table(settings_table)
    )
    + (coalesce(marks.mark, 0) << 50)
    + (matches.is_always_false::bigint << 49)
    + (coalesce(matches.number, 0) << 21)
    + coalesce(
        (
            matches.noise * coalesce(nullif(cells.objects, 0), cells.size)
            - cells.total::bigint * (cells.objects = 0 or matches.number is not null)::integer
        ) & 2097151,
        0
    ) as "current_role"
from _de_noisy as matches
inner join _de_cells as cells
    on
        matches.run = cells.run and matches.image_id = cells.image_id and matches.label = cells.label
        and matches.iou_threshold is not distinct from cells.iou_threshold
left join (select run, (sum(rank * hits) % 512)::bigint as mark from _de_takers group by run) as marks
    on matches.run = marks.run;

-- An aggregate: whether a value other than null comes twice.
create or replace macro _deteval_repeats(number) as
coalesce(list_unique(list(number) filter (number is not null)) < count(number), false);

-- An aggregate. Rows without a seal are another run than those with one.
create or replace macro _deteval_mixes_runs(seal) as
_deteval_run_of(min(seal)) != _deteval_run_of(max(seal)) or count(seal) between 1 and count(*) - 1;

-- True, or an error.
create or replace macro _deteval_is_sound(mixes_runs, has_repeats, shares) as
case
    when mixes_runs
        then error('a group mixes the matches of several runs; group by run as well, or filter on one')
    when has_repeats
        then error(
            'a group holds a detection or an object twice, so it mixes IoU thresholds or runs, or repeats '
            || 'rows; group by iou_threshold and run as well, and join only tables with one row for an image'
        )
    when shares % 2097152 != 0
        then error(
            'a group has lost rows of an image and class, so its metrics would be wrong; choose only images, '
            || 'classes and thresholds; drop low scores with score_cutoff, and slice by a column of the '
            || 'objects or detections with the object_slice and detection_slice of match_boxes'
        )
    else true
end;
