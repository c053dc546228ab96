import math

from hypothesis import given
from hypothesis import strategies as st

from jobbus.exposition import Page
from jobbus.model import Distribution, Family, Origin
from tests.support.samples import Samples

GAUGE = Family("g", "Back\\slash and\nnewline.", ("b", "a"))
HISTOGRAM = Family("h", "", (), type="histogram", buckets=(0.5, 1))


def read(page):
    return Samples(b"".join(page.blocks().values()))


def rendered(*tables, **options):
    page = Page(**options)
    page.update(tables)
    return read(page)


text = st.text(st.sampled_from('ab"\\\n\r\t{}=,# é训\x00'), max_size=6)
numbers = st.floats(allow_nan=False) | st.integers(-(2**53), 2**53)


@given(st.dictionaries(st.tuples(text, text), numbers))
def test_the_reference_parser_reads_back_any_labels_and_values(rows):
    samples = rendered(GAUGE.table(rows)).all
    assert {(it.labels.get("b", ""), it.labels.get("a", "")): it.value for it in samples} == rows


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.lists(st.sampled_from("123"), max_size=4))))
def test_no_series_appears_twice_whatever_the_tables_hold(updates):
    page, current = Page(), {}
    for origin, values in updates:
        current[origin] = values
        page.update([GAUGE.table([((value, ""), 1) for value in values], Origin("", origin))])
        shown = {sample.labels["b"] for sample in read(page).all}
        assert shown == {value for values in current.values() for value in values}


def test_nan_and_infinities_are_spelt_as_prometheus_does():
    rows = {("1", ""): math.nan, ("2", ""): math.inf, ("3", ""): -math.inf}
    lines = rendered(GAUGE.table(rows)).text.splitlines()
    assert lines[2:] == ['g{b="1"} NaN', 'g{b="2"} +Inf', 'g{b="3"} -Inf']


def test_a_histogram_is_cumulative_and_keeps_its_suffixes_to_itself():
    clashing = Family("h_count", "").table({(): 99})
    page = rendered(HISTOGRAM.table({(): Distribution((1, 2, 4), 9.5)}), clashing)
    assert page.by("le", "h_bucket") == {"0.5": 1, "1.0": 3, "+Inf": 7}
    assert (page.value("h_count"), page.value("h_sum")) == (7, 9.5)


def test_long_values_are_cut_and_stay_distinct():
    rows = {("é" * 99 + end, ""): 1 for end in "xy"}
    values = [it.labels["b"] for it in rendered(GAUGE.table(rows), max_label_length=32).all]
    assert len(values) == 2
    assert all(len(value.encode()) <= 32 for value in values)


def test_an_unchanged_family_is_not_rendered_again():
    page = Page()
    page.update([GAUGE.table({("1", ""): 1})])
    before = page.blocks()["g"]
    page.update([HISTOGRAM.table({(): Distribution((0, 0, 0))})])
    assert page.blocks()["g"] is before
