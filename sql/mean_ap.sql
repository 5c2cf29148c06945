-- `mean_average_precision`: an aggregate over many curves, one for each class and threshold. An aggregate
-- can't group, so it collects lists, sorts them and cuts them up. Sorting is the cost. Most rows are of
-- detections that are always false, at every threshold, so those are listed once and not for each curve.
-- `list_transform([value], lambda _name: ...)[1]` names a value, which is then computed only once.
-- A lambda's parameter has brackets before a field, or `having` would take the two for a table and a column.

-- An entry of those lists: its `class`, and a `key` of 32 bits for its rank, 28 for its threshold's `step`,
-- and 3 for its kind. The kinds are:
--   0  a false positive      2  a miss                            4  the start of a curve
--   1  a hit                 3  a detection that is always false  5  the end of a curve
create or replace macro _deteval_entry(class, rank, step, kind) as
{ 'class': class, 'key': rank::bigint * 2147483648 + step * 8 + kind };

create or replace macro _deteval_step_of(entry) as ((entry).key >> 3) & 268435455;

create or replace macro _deteval_kind_of(entry) as (entry).key & 7;

-- An aggregate: the entries of a group, by class and then by rank.
create or replace macro _deteval_entries(class, rank, step, outcome, is_always_false) as
list_sort(list_concat(
    list(_deteval_entry(
        class, coalesce(rank, 1), step, (outcome = 'tp')::integer + 2 * (outcome = 'fn')::integer
    )) filter (not is_always_false and outcome != 'ignored'),
    list(distinct _deteval_entry(class, rank, 0, 3)) filter (is_always_false),
    flatten(list_transform(
        list(distinct _deteval_entry(class, 0, step, 4)),
        lambda _start: [_start, _deteval_entry((_start).class, 4294967295, _deteval_step_of(_start), 5)]
    ))
));

-- The entries but those that are always false, curve after curve. Each has its `kind`, and says how many of
-- those were `passed` on the way to it.
create or replace macro _deteval_points(entries) as
list_transform(  -- noqa: disable=LT01,PRS
    list_sort(list_transform(
        list_filter(
            list_transform(entries, lambda _entry, _n: { 'key': (_entry).key, 'place': _n }),
            lambda _entry: _deteval_kind_of(_entry) != 3
        ),
        lambda _entry, _n: {
            'order': _deteval_step_of(_entry) * 4294967296 + _n,
            'key': ((_entry).place - _n) * 8 + _deteval_kind_of(_entry)
        }
    )),
    lambda _entry: { 'kind': _deteval_kind_of(_entry), 'passed': (_entry).key >> 3 }
);

create or replace macro _deteval_places_of(points, wanted) as
list_where(generate_series(1, len(points)), list_transform(points, lambda _point: (_point).kind = wanted));

-- Each curve's `places` of hits among its counted detections, and how many detections are `always_false`, how
-- many others were `tried`, and how many objects `missed`.
create or replace macro _deteval_curves(points) as
list_transform([points], lambda _points: list_transform(
    list_zip(_deteval_places_of(_points, 4), _deteval_places_of(_points, 5)),
    -- A slice would copy the whole list for each curve.
    lambda _ends: list_transform([list_select(_points, range(_ends[1], _ends[2] + 1))], lambda _curve: {
        'places': list_filter(
            list_transform(
                list_filter(_curve, lambda _point: (_point).kind <= 1),
                lambda _point, _n: (_point).kind * (_n + (_point).passed - _curve[1].passed)
            ),
            lambda _place: _place > 0
        ),
        'always_false': _curve[-1].passed - _curve[1].passed,
        'tried': len(list_filter(_curve, lambda _point: (_point).kind <= 1)),
        'missed': len(list_filter(_curve, lambda _point: (_point).kind = 2))
    })[1]
))[1];

-- The mean AP of those curves that have objects. `listed` is how many rows were always false.
create or replace macro _deteval_mean_of_curves(curves, listed, method) as
list_transform([curves], lambda _curves: case
    when list_sum(list_transform(_curves, lambda _curve: (_curve).always_false)) != listed
        then error(
            'a group holds a detection twice, or some of its images at other thresholds than the rest; '
            || 'group by run as well, join only tables with one row for an image, '
            || 'and give all images the same thresholds'
        )
    else list_avg(list_transform(_curves, lambda _curve: _deteval_curve_ap(
        (_curve).places,
        (_curve).tried + (_curve).always_false,
        len((_curve).places) + (_curve).missed,
        method
    )))
end)[1];

create or replace macro _deteval_mean_ap(label, step, rank, outcome, seal) as
case
    when count(seal) < count(outcome)
        then error(
            'mean_average_precision needs the column current_role of matches, which holds the protocol and '
            || 'a check value; select it too, or match again if an earlier release made these rows'
        )
    when count(seal) = 0 then null
    when _deteval_is_own_way(min(seal))
        then error('this protocol''s AP doesn''t follow from its matches; read it from the table summary')
    when _deteval_is_sound(
        _deteval_run_of(min(seal)) != _deteval_run_of(max(seal)),
        _deteval_repeats(case
            when not _deteval_is_always_false(seal) and outcome != 'ignored'
                then step * 8589934592 + coalesce(_deteval_object_of(seal) * 2 + 1, rank * 2)
        end),
        sum(_deteval_share_of(seal, outcome))
    )
        then _deteval_mean_of_curves(
            _deteval_curves(_deteval_points(_deteval_entries(
                hash(case when not _deteval_is_pooled(seal) then label end),
                rank,
                step,
                outcome,
                _deteval_is_always_false(seal)
            ))),
            count(*) filter (_deteval_is_always_false(seal)),
            _deteval_interpolation_of(min(seal))
        )
end;

create or replace macro mean_average_precision(matches_row) as
_deteval_mean_ap(
    (matches_row).label,
    (hash((matches_row).iou_threshold) >> 36)::bigint,
    (matches_row).rank,
    (matches_row).outcome,
    _deteval_seal()
);

comment on macro mean_average_precision is
'Aggregate of whole rows of matches: the mean AP of their classes and thresholds, under the run''s protocol.';
