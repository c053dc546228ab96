"""Gathering what each part says and does during a preflight check."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, field, replace

from jobbus.model.health import Component
from jobbus.plugin import Context
from jobbus.plugin.deadline_thread import describe
from jobbus.plugin.latency import CALL_LOG
from jobbus.plugin.secrets import redact
from jobbus.runtime.monitor import Monitor


@dataclass
class Finding:
    role: Component
    name: str
    error: str = ""
    found: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)
    """Commands and HTTP requests."""

    @property
    def says_anything(self) -> bool:
        return bool(self.error or self.warnings or self.found)

    def note(self, text: str) -> None:
        """A later poll's figures replace an earlier one's."""
        shape = re.sub(r"[\d,]+", "", text)
        self.found = [it for it in self.found if re.sub(r"[\d,]+", "", it) != shape]
        self.found.append(redact(text))


class _Warnings(logging.Handler):
    def __init__(self, finding: Finding) -> None:
        super().__init__(logging.WARNING)
        self._warnings = finding.warnings

    def emit(self, record: logging.LogRecord) -> None:
        if (text := redact(record.getMessage())) not in self._warnings:
            self._warnings.append(text)


class FindingsMonitor(Monitor):
    """A monitor that keeps what would be logged, and tells plugins that this is only a check."""

    def __init__(self, cluster: str, node: str) -> None:
        super().__init__(cluster, node)
        self.findings: dict[tuple[Component, str], Finding] = {}
        CALL_LOG.addFilter(self._count_call)
        CALL_LOG.setLevel(logging.DEBUG)

    def close(self) -> None:
        CALL_LOG.setLevel(logging.NOTSET)
        CALL_LOG.removeFilter(self._count_call)

    def finding(self, role: Component, name: str) -> Finding:
        return self.findings.setdefault((role, name), Finding(role, name))

    def context(self, role: Component, name: str, cluster: str | None = None) -> Context:
        finding, log = self.finding(role, name), logging.Logger(name)
        log.addHandler(_Warnings(finding))
        usual = super().context(role, name, cluster)
        return replace(usual, log=log, checking=True, found=finding.note)

    def report(
        self,
        role: Component,
        context: Context,
        error: Exception | None,
        duration: float | None = None,
    ) -> None:
        super().report(role, super().context(role, context.name, context.cluster), None, duration)
        if error:
            self.finding(role, context.name).error = describe(error)

    def _count_call(self, record: logging.LogRecord) -> bool:
        """A collector's threads are named after it."""
        for finding in list(self.findings.values()):
            if record.threadName == f"{finding.role} {finding.name}":
                finding.calls[redact(record.getMessage())] += 1
        return False
