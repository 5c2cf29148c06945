-- Every interpolation is a mean of samples of the curve. The grids sample it at fixed recalls, the others at
-- each counted object. A sample beyond the last true positive is 0.

-- How many points of the grid 0, step, ..., 1 lie at or below a recall. The references compute a point as
-- i * 0.01, which is not always i / 100, so the nearest one is computed likewise and compared.
create or replace macro _deteval_grid_points(reached, step) as
round(reached / step) + (round(reached / step) * step <= reached)::integer;

-- How many samples are taken at the first `found` true positives of a curve with `wanted` counted objects.
create or replace macro _deteval_samples(found, wanted, method) as
case
    when found = 0 then 0
    when method = '101-point' then _deteval_grid_points(found / wanted, 1e-2)
    when method = '11-point' then _deteval_grid_points(found / wanted, 1e-1)
    else found
end;

-- The AP of one curve, given the place of each true positive among its counted detections.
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
            when interpolation = 'raw' then 0 else greatest(_later.precision, _hit.precision)
        end,
        'area': _later.area + greatest(_later.precision, _hit.precision) * _hit.area
    },
    { 'precision': 0e0, 'area': 0e0 }
).area / _deteval_samples(objects, objects, interpolation);
