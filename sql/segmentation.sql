-- Semantic segmentation metrics. segmentation/metrics.py has the same steps.
--
-- pixels_table has image_id, truth, predicted (null where no class was predicted) and pixels. Any further
-- column is a group key, so join the images' metadata to it to slice.
-- categories_table has category_id, label and excluded.

-- A row per non-empty cell of each group's confusion matrix.
create or replace macro pixel_confusion(pixels_table) as table
select
    * exclude (image_id, pixels),
    sum(pixels)::bigint as pixels
from query_table(pixels_table)
group by all;

-- A row per group and class seen in it: its pixel counts, IoU, accuracy and Dice.
create or replace macro pixel_class_metrics(pixels_table, categories_table) as table
with _seg_sides as (
    -- Each cell counts once for its row and once for its column.
    select
        * exclude (image_id, truth, predicted, pixels),
        unnest([truth, predicted]) as category_id,
        unnest([pixels, 0]) as truth_pixels,
        unnest([0, pixels]) as predicted_pixels,
        unnest([case when truth = predicted then pixels else 0 end, 0]) as correct_pixels
    from query_table(pixels_table)
),

_seg_counts as (
    select
        * exclude (truth_pixels, predicted_pixels, correct_pixels),
        sum(truth_pixels)::bigint as truth_pixels,
        sum(predicted_pixels)::bigint as predicted_pixels,
        sum(correct_pixels)::bigint as correct_pixels
    from _seg_sides
    group by all
)

select
    counts.*,
    classes.label,
    classes.excluded,
    counts.correct_pixels / (counts.truth_pixels + counts.predicted_pixels - counts.correct_pixels) as "IoU",
    counts.correct_pixels / nullif(counts.truth_pixels, 0) as accuracy,
    2 * counts.correct_pixels / (counts.truth_pixels + counts.predicted_pixels) as "Dice"
from _seg_counts as counts
inner join query_table(categories_table) as classes on counts.category_id = classes.category_id;

-- A row per group: its pixels, the classes in its mean, mIoU, PA, MPA, FWIoU and Dice.
-- The steps above are repeated, because a macro in an attached file can't call another.
create or replace macro pixel_metrics(pixels_table, categories_table) as table
with _seg_sides as (
    select
        * exclude (image_id, truth, predicted, pixels),
        unnest([truth, predicted]) as category_id,
        unnest([pixels, 0]) as _truth,
        unnest([0, pixels]) as _predicted,
        unnest([case when truth = predicted then pixels else 0 end, 0]) as _correct
    from query_table(pixels_table)
),

_seg_counts as (
    select
        * exclude (_truth, _predicted, _correct),
        sum(_truth) as _truth,
        sum(_predicted) as _predicted,
        sum(_correct) as _correct
    from _seg_sides
    group by all
),

_seg_classes as (
    select
        counts.* exclude (category_id),
        not classes.excluded as _included,
        counts._correct / (counts._truth + counts._predicted - counts._correct) as _iou
    from _seg_counts as counts
    inner join query_table(categories_table) as classes on counts.category_id = classes.category_id
)

select
    * exclude (_truth, _predicted, _correct, _included, _iou),
    coalesce(sum(_truth), 0)::bigint as pixels,
    count(*) filter (_included) as classes,
    avg(_iou) filter (_included) as "mIoU",
    sum(_correct) / sum(_truth) as "PA",
    avg(_correct / nullif(_truth, 0)) filter (_included) as "MPA",
    sum(_truth * _iou) filter (_included) / nullif(sum(_truth) filter (_included), 0) as "FWIoU",
    avg(2 * _correct / (_truth + _predicted)) filter (_included) as "Dice"
from _seg_classes
group by all;
