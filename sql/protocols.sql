-- Turns the `protocol` argument of the macros into a table of settings. protocols.py has the same presets.

-- One row: every setting, from the protocol's preset unless it was given.
-- `protocol` is a name, or a struct or JSON object with `name` and the settings that differ.
create or replace macro _deteval_protocol(protocol) as table
with _de_text as (
    select to_json(protocol) ->> '$' as given
),

_de_given as (
    select case when ltrim(given) like '{%' then given::json else json_object('name', given) end as given
    from _de_text
),

_de_presets (name, iou_thresholds, max_detections, interpolation) as (
    values
    ('coco', [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]::double[], 100, '101-point'),
    ('voc07', [0.5]::double[], null, '11-point'),
    ('voc12', [0.5]::double[], null, 'all-points')
),

_de_merged as (
    select
        preset.name,
        preset.iou_thresholds as preset_thresholds,
        coalesce((given ->> 'iou_thresholds')::double[], preset.iou_thresholds) as iou_thresholds,
        case
            when json_exists(given, 'max_detections') then (given ->> 'max_detections')::double
            else preset.max_detections
        end as max_detections,
        coalesce(given ->> 'interpolation', preset.interpolation) as interpolation,
        coalesce(given ->> 'average', 'macro') as average,
        coalesce((given ->> 'class_agnostic')::boolean, false) as class_agnostic,
        coalesce((given -> 'ignore_labels')::varchar[], []) as ignore_labels,
        coalesce((given ->> 'count_ignored')::boolean, false) as count_ignored,
        list_filter(json_keys(given), lambda _key: _key not in (
            'name', 'iou_thresholds', 'max_detections', 'interpolation', 'average', 'class_agnostic',
            'ignore_labels', 'count_ignored', 'geometry'
        )) as unknown_settings
    from _de_given
    left join _de_presets as preset on (given ->> 'name') = preset.name
)

select * exclude (unknown_settings) replace (list_sort(list_distinct(iou_thresholds)) as iou_thresholds)
from _de_merged
where
    case
        when name is null then error('unknown protocol; in SQL, its name is one of: coco, voc07, voc12')
        when unknown_settings != [] then error('unknown protocol setting: ' || unknown_settings[1])
        when not coalesce(list_min(iou_thresholds) > 0 and list_max(iou_thresholds) <= 1, false)
            then error('iou_thresholds must hold one or more fractions in (0, 1], such as [0.5]')
        when max_detections < 1 or max_detections != floor(max_detections)
            then error('max_detections must be a whole number from 1, or null for no cap')
        when interpolation not in ('101-point', '11-point', 'all-points', 'raw')
            then error('unknown interpolation; use one of: 101-point, 11-point, all-points, raw')
        when average not in ('macro', 'pooled') then error('unknown average; use one of: macro, pooled')
        else true
    end;

-- One row: the settings in the form that the steps read. The DuckDB engine passes such a row of its own.
-- `only_threshold`, unless it is null, takes the place of the protocol's thresholds.
create or replace macro _deteval_settings(protocol, only_threshold) as table
select
    name != 'coco' as voc,
    max_detections::bigint as max_detections,
    interpolation,
    average,
    class_agnostic,
    ignore_labels,
    count_ignored,
    -- A threshold reads as typed, and overlaps are compared with its cutoff.
    list_transform(coalesce(nullif([only_threshold::double], [null]), iou_thresholds), lambda _t: {
        'iou_threshold': _t,
        'cutoff': case
            when name != 'coco' then _t
            -- pycocotools takes its thresholds from numpy.linspace, whose ninth falls just short of 0.9.
            when _t = 0.9 and iou_thresholds = preset_thresholds then 0.8999999999999999e0
            else least(_t, 1 - 1e-10)
        end
    }) as thresholds,
    case
        when name = 'coco' then [
            { 'size': 'all', 'low': 0e0, 'high': 1e10 },
            { 'size': 's', 'low': 0, 'high': 32 * 32 },
            { 'size': 'm', 'low': 32 * 32, 'high': 96 * 96 },
            { 'size': 'l', 'low': 96 * 96, 'high': 1e10 }
        ]
        else [{ 'size': 'all', 'low': '-inf'::double, 'high': 'inf'::double }]
    end as sizes
from _deteval_protocol(protocol);

-- One row is a metric of the protocol. A null iou_threshold stands for the mean over all of them;
-- `top` counts only so many detections per image and class.
create or replace macro _deteval_metric_list(settings_table) as table
select metrics.*
from (
    values
    (1, 'AP', 'precision', 'all', null::double, null::bigint),
    (2, 'AP50', 'precision', 'all', 0.5, null),
    (3, 'AP75', 'precision', 'all', 0.75, null),
    (4, 'APs', 'precision', 's', null, null),
    (5, 'APm', 'precision', 'm', null, null),
    (6, 'APl', 'precision', 'l', null, null),
    (7, 'AR1', 'recall', 'all', null, 1),
    (8, 'AR10', 'recall', 'all', null, 10),
    (9, concat('AR', (select max_detections from query_table(settings_table))), 'recall', 'all', null, null),
    (10, 'ARs', 'recall', 's', null, null),
    (11, 'ARm', 'recall', 'm', null, null),
    (12, 'ARl', 'recall', 'l', null, null)
) as metrics (place, name, kind, size, iou_threshold, top)
cross join query_table(settings_table) as settings
where
    (metrics.name = 'AP' or not settings.voc)
    and coalesce(metrics.top < settings.max_detections, true)
    and (
        metrics.iou_threshold is null
        or metrics.iou_threshold in list_transform(settings.thresholds, lambda _t: _t.iou_threshold)
    );
