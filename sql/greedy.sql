-- The greedy rule itself. `wishes` has a list for each detection in rank order: the objects that it would
-- take, best first. Each takes the first that is still free, or null. The number of an object that is never
-- used up is negative.
create or replace macro _deteval_greedy(wishes) as
list_reduce(  -- noqa: PRS
    wishes,
    lambda _taken, _wish: list_append(
        _taken, list_filter(_wish, lambda _object: _object < 0 or not list_contains(_taken, _object))[1]
    ),
    []::integer[]
);
