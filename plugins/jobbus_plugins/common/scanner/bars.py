"""A job's tqdm bars, over all its streams."""

from collections.abc import Iterable

from msgspec.structs import replace

from jobbus_plugins.common.scanner.counts import AS_GOOD_AS_FINISHED, Bar, Count, Reading
from jobbus_plugins.common.scanner.loops import Loops
from jobbus_plugins.common.scanner.printed import headings_in_title
from jobbus_plugins.common.scanner.titles import part_named_by


class Bars:
    """One bar of each name, and what their titles and nesting say of the job's loops."""

    def __init__(self, loops: Loops) -> None:
        self.by_name: dict[str, Bar] = {}
        self._loops = loops
        self._nested: tuple[Bar, int] | None = None
        """The outer bar and its restarts, if each of its steps has a bar inside it."""

    def take(self, readings: Iterable[Reading], now: float) -> list[Count]:
        """Return the bars that they state."""
        stated: dict[str, Count] = {}
        for reading in readings:
            name = reading.name
            if name != "bar" and self._was_opened_untitled(reading):
                del self.by_name["bar"]
                stated.pop("bar", None)
                reading = replace(reading, opens=True, follows_a_close=True)
            if bar := self.by_name.get(name):
                bar.see(reading, now)
            else:
                bar = self.by_name[name] = Bar(reading, now)
            stated[name] = bar
            if name in ("epoch", "stage", "inner") and bar.reading is reading:
                for heading in headings_in_title(reading.title):
                    self._loops.take_heading(heading)
            if outer := self.by_name.get("bar"):
                if name == "inner":
                    self._take_inner(outer, bar)
                if self._nested == (outer, outer.restarts) and outer.reading.total:
                    self._loops.take_outer_bar(outer.reading.done, outer.reading.total)
        return list(stated.values())

    def confirm_unfinished(self) -> None:
        """Other output has shown that the bar which is under way covers the whole run."""
        if (bar := self.by_name.get("bar")) and bar.share < 1:
            bar.confirmed = True

    def _was_opened_untitled(self, reading: Reading) -> bool:
        """Many loops give a bar its title only after the first step."""
        bar = self.by_name.get("bar")
        if not (bar and bar.reading.opens and not bar.reading.title) or reading.opens:
            return False
        return bar.reading.total == reading.total and reading.name in ("epoch", "stage")

    def _take_inner(self, outer: Bar, inner: Bar) -> None:
        # Ranks draw their copies of one bar below each other, and a validation ends an epoch.
        is_another = inner.share < 1 and inner.reading.total != outer.reading.total
        is_work = part_named_by(inner.reading.title.lower()) not in ("load", "download")
        if is_another and is_work and outer.share < AS_GOOD_AS_FINISHED:
            outer.confirmed = True
            # One that first comes after several steps is an evaluation's.
            if outer.meter().whole and outer.reading.done <= outer.first_done:
                self._nested = outer, outer.restarts
