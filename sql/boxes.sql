-- Box arithmetic, in the order of operations of the reference evaluators, so that results agree to the bit.
-- A box is a list: left, top, width, height.

-- The length that two spans share. `pad` is 1 where corners are inclusive pixels, else 0.
create or replace macro _deteval_shared(a_start, a_size, b_start, b_size, pad) as
greatest(least(a_start + a_size, b_start + b_size) - greatest(a_start, b_start) + pad, 0);

-- The overlap, given the three areas. With a crowd as b, only a's own area counts.
create or replace macro _deteval_ratio(shared_area, a_area, b_area, crowd) as
coalesce(nullif(
    shared_area / nullif(case when crowd then a_area else a_area + b_area - shared_area end, 0), 'nan'::double
), 0);

-- The overlap of two boxes whose sides are finite doubles.
create or replace macro _deteval_overlap(a_x, a_y, a_w, a_h, b_x, b_y, b_w, b_h, crowd, pad) as
_deteval_ratio(
    _deteval_shared(a_x, a_w, b_x, b_w, pad) * _deteval_shared(a_y, a_h, b_y, b_h, pad),
    (a_w + pad) * (a_h + pad),
    (b_w + pad) * (b_h + pad),
    crowd
);

create or replace macro box_iou(a, b, crowd := false, inclusive := false) as
case
    when len(a) != 4 or len(b) != 4 then error('box_iou: a box is four numbers: [left, top, width, height]')
    when len(list_filter(a::double[] || b::double[], lambda _side: isfinite(_side))) = 8
        then _deteval_overlap(
            a[1]::double, a[2]::double, a[3]::double, a[4]::double,
            b[1]::double, b[2]::double, b[3]::double, b[4]::double,
            crowd::boolean, inclusive::integer
        )
end;

comment on macro box_iou is  -- noqa: PRS
'Intersection over union of two boxes, each [left, top, width, height]; null unless all are finite.';
