"""The results that one processor has given, and has not withdrawn."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from jobbus.model import Fact, JobEnded, JobFigures, Origin, Result


class CurrentResults:
    """Keeps one processor's results, and works out which to withdraw."""

    def __init__(self, processor: str) -> None:
        self._processor = processor
        self.by_key: dict[Hashable, Result] = {}
        self._gave_figures = False

    def outdated(self, origins: Iterable[Origin], facts: Iterable[Fact]) -> list[Result]:
        """Return the `JobFigures` that leave with those snapshots, or whose jobs have ended."""
        if not self._gave_figures:
            return []
        cleared = set(origins)
        ended = {it.job for it in facts if isinstance(it, JobEnded)}
        figures = (it for it in self.by_key.values() if isinstance(it, JobFigures))
        return [it for it in figures if it.origin in cleared or it.job in ended]

    def update(self, outdated: Iterable[Result], given: Iterable[Result]) -> list[Result]:
        """Return what has changed. What is outdated is withdrawn, unless it is given again."""
        newest = {it.key: it.emptied() for it in outdated}
        for result in given:
            if isinstance(result, JobFigures):
                result, self._gave_figures = replace(result, processor=self._processor), True
            newest[result.key] = result
        changed = []
        for key, result in newest.items():
            if not result.empty:
                self.by_key[key] = result
            elif not self.by_key.pop(key, None):
                continue
            changed.append(result)
        return changed
