create or replace macro box_iou(a, b) as 0;
