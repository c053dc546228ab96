import pytest

from jobbus.model import Distribution, Family
from jobbus.model.metrics import check_labels, check_shape


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "a.b"},
        {"labels": ("__a",)},
        {"labels": ("a", "a")},
        {"labels": ("le",)},
        {"scope": "job"},
        {"type": "histogram"},
        {"type": "histogram", "buckets": (2, 1)},
    ],
)
def test_a_family_that_would_break_a_scrape_is_refused(fields):
    with pytest.raises(ValueError, match=r"name|label|buckets"):
        Family(**{"name": "a", "help": ""} | fields)


@pytest.mark.parametrize("rows", [{(): 1}, {("x",): True}, {("x",): Distribution((1,))}])
def test_a_table_that_does_not_fit_its_family_is_refused(rows):
    with pytest.raises((ValueError, TypeError), match="seats"):
        check_shape(Family("seats", "", ("user",)).table(rows))


@pytest.mark.parametrize("label", [7, None, "\ud800"])
def test_a_label_that_is_no_text_is_refused(label):
    with pytest.raises(TypeError, match="seats"):
        check_labels(Family("seats", "", ("user",)).table({(label,): 1}))
