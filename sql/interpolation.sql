-- Every interpolation is a mean of samples of the curve. The grids sample it at fixed recalls, the others at
-- each counted object. A sample beyond the last true positive is 0.

create or replace macro _deteval_is_interpolation(method) as
case
    when method in ('101-point', '11-point', 'all-points', 'raw', 'trapezoid', 'trapezoid-extended') then true
    else error(
        'unknown interpolation; use one of: '
        || '101-point, 11-point, all-points, raw, trapezoid, trapezoid-extended'
    )
end;

-- How many points of the grid 0, step, ..., 1 lie at or below a recall. The references compute a point as
-- i * 0.01, which is not always i / 100, so the nearest one is computed likewise and compared.
create or replace macro _deteval_grid_points(reached, step) as
round(reached / step) + (round(reached / step) * step <= reached)::integer;

-- Under trapezoids a sample has the precision of the first true positive strictly beyond it.
-- The one at 0 counts half, and so does the one at 1, which is always 0.
create or replace macro _deteval_trapezoids(reached) as
round(reached / 1e-2) + (round(reached / 1e-2) * 1e-2 < reached)::integer - 5e-1;

-- How many samples are taken at the first `found` true positives of a curve with `wanted` counted objects.
create or replace macro _deteval_samples(found, wanted, method) as
case
    when found = 0 then 0
    when method = '101-point' then _deteval_grid_points(found / wanted, 1e-2)
    when method = '11-point' then _deteval_grid_points(found / wanted, 1e-1)
    when method like 'trapezoid%' then _deteval_trapezoids(found / wanted)
    else found
end;

-- How many samples a whole curve has.
create or replace macro _deteval_sample_count(wanted, method) as
case
    when method = '101-point' then 101
    when method = '11-point' then 11
    when method like 'trapezoid%' then 100
    else wanted
end;

-- What `trapezoid-extended` adds: the samples on the line from a curve's last point to recall 1, precision 0.
-- The curve has `tried` counted detections, of which `found` are true positives.
create or replace macro _deteval_extension(found, tried, wanted, method) as
case
    when method = 'trapezoid-extended' and found > 0 and found < wanted
        then
            found / tried / (1 - found / wanted)
            * (pow(100 - _deteval_trapezoids(found / wanted), 2) - 25e-2) / 200
    else 0
end;

-- The sum of one curve's samples, given the place of each true positive among its counted detections.
-- The fold runs from the last true positive back to the first, so the best precision so far is the envelope.
create or replace macro _deteval_area(places, objects, interpolation) as
list_reduce(  -- noqa: PRS
    list_reverse(list_transform(places, lambda _place, _hits: {
        'precision': _hits / _place,
        'area': _deteval_samples(_hits, objects, interpolation)
            - _deteval_samples(_hits - 1, objects, interpolation)
    })),
    lambda _later, _hit: {
        'precision': case
            when interpolation = 'raw' then 0 else greatest((_later).precision, (_hit).precision)
        end,
        'area': (_later).area + greatest((_later).precision, (_hit).precision) * (_hit).area
    },
    { 'precision': 0e0, 'area': 0e0 }
).area;

-- The AP of a curve with `wanted` objects, given the place of each hit among the detections that it `tried`.
create or replace macro _deteval_curve_ap(places, tried, wanted, method) as
case
    when wanted > 0
        then
            (_deteval_area(places, wanted, method) + _deteval_extension(len(places), tried, wanted, method))
            / _deteval_sample_count(wanted, method)
end;
