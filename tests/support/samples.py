from prometheus_client.parser import text_string_to_metric_families


class Samples:
    """A page as prometheus-client reads it. That parser lets duplicates through; this does not."""

    def __init__(self, page):
        self.text = page.decode() if isinstance(page, bytes) else page
        self.all = [
            sample
            for family in text_string_to_metric_families(self.text)
            for sample in family.samples
        ]
        series = [
            (sample.name, frozenset((k, v) for k, v in sample.labels.items() if v))
            for sample in self.all
        ]
        assert len(series) == len(set(series)), "a series appears twice"

    def select(self, name, /, **labels):
        return [
            sample
            for sample in self.all
            if sample.name == name and all(sample.labels.get(k, "") == v for k, v in labels.items())
        ]

    def value(self, name, /, **labels):
        """The value of the one matching series, or None if there is none."""
        found = self.select(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def total(self, name, /, **labels):
        return sum(sample.value for sample in self.select(name, **labels))

    def by(self, label, name, /, **labels):
        """Sums by the value of `label`, leaving out zeros."""
        values = {sample.labels.get(label, "") for sample in self.select(name, **labels)}
        sums = {value: self.total(name, **labels, **{label: value}) for value in values}
        return {value: total for value, total in sums.items() if total}
