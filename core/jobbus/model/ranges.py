"""Set arithmetic on array indexes, without expanding them."""

from bisect import bisect_right
from collections.abc import Iterable

IndexRanges = tuple[tuple[int, int], ...]
"""Array indexes as sorted, disjoint (first, last) pairs, both ends included."""


def count_indexes(ranges: IndexRanges) -> int:
    return sum(last - first + 1 for first, last in ranges)


def holds_index(ranges: IndexRanges, index: int) -> bool:
    position = bisect_right(ranges, index, key=lambda pair: pair[0])
    return position > 0 and index <= ranges[position - 1][1]


def merge_indexes(*sets: Iterable[tuple[int, int]]) -> IndexRanges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(pair for ranges in sets for pair in ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return tuple(merged)


def subtract_indexes(ranges: IndexRanges, taken: IndexRanges) -> IndexRanges:
    left: list[tuple[int, int]] = []
    position = 0
    for first, last in ranges:
        while position < len(taken) and taken[position][0] <= last:
            taken_first, taken_last = taken[position]
            if taken_first > first:
                left.append((first, taken_first - 1))
            first = max(first, taken_last + 1)
            if taken_last > last:
                break  # it reaches into the next range too
            position += 1
        if first <= last:
            left.append((first, last))
    return tuple(left)
