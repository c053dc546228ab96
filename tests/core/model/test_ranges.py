from hypothesis import given
from hypothesis import strategies as st

from jobbus.model.ranges import count_indexes, holds_index, merge_indexes, subtract_indexes

indexes = st.sets(st.integers(0, 30))


def as_ranges(numbers):
    return merge_indexes((number, number) for number in numbers)


@given(indexes, indexes)
def test_ranges_behave_as_sets_do(left, right):
    assert count_indexes(as_ranges(left)) == len(left)
    assert {number for number in range(32) if holds_index(as_ranges(left), number)} == left
    assert merge_indexes(as_ranges(left), as_ranges(right)) == as_ranges(left | right)
    assert subtract_indexes(as_ranges(left), as_ranges(right)) == as_ranges(left - right)
