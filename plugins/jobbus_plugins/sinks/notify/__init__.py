"""The `notify` sink."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from jobbus.jobs.advice import advise
from jobbus.jobs.history_sink import HistoryContext
from jobbus.jobs.live import LiveJobs
from jobbus.model import (
    Envelope,
    Event,
    JobBackOnTime,
    JobEnded,
    JobFact,
    JobGpusIdle,
    JobIndex,
    JobKey,
    JobLossNotFinite,
    JobMovingAgain,
    JobNearMemoryLimit,
    JobStalled,
    JobSummary,
    JobWillMissLimit,
    Queue,
    Row,
)
from jobbus.plugin import (
    Batch,
    Deadline,
    PluginError,
    Register,
    Sink,
    SinkSettings,
    hookimpl,
    matches_any,
)
from jobbus_plugins.common.json_events import json_line
from jobbus_plugins.sinks.notify.digest import Digest, last_week
from jobbus_plugins.sinks.notify.messages import compose
from jobbus_plugins.sinks.notify.notices import Notice, closing_lines, notice_of
from jobbus_plugins.sinks.notify.outbox import Draft, Outbox, Unsaved
from jobbus_plugins.sinks.notify.senders import Mailer, Poster, RefusedError
from jobbus_plugins.sinks.notify.settings import (
    USER,
    NotifySettings,
    Rule,
    is_an_address,
    target_name,
)

_WARNINGS = (JobStalled, JobWillMissLimit, JobLossNotFinite, JobGpusIdle, JobNearMemoryLimit)
_CLEARS = {
    JobMovingAgain.kind: (JobStalled.kind,),
    JobBackOnTime.kind: (JobWillMissLimit.kind,),
    JobEnded.kind: (JobStalled.kind, JobWillMissLimit.kind),
}
_ARRAY_WAIT_SECONDS = 3600
"""The endings of an array's tasks wait this long, at most, for the rest."""
_RETRY_SECONDS, _GIVE_UP_SECONDS = 600, 86400
"""For a recipient that is refused for now, as one with a full mailbox is."""


class NotifySink(Sink):
    """Tells people of their jobs' troubles and endings, by mail and webhook."""

    holds_back = reads_history = True
    replays = False
    settings: NotifySettings

    @classmethod
    def targets(cls, settings: SinkSettings) -> Mapping[str, SinkSettings]:
        rules: dict[str, tuple[Rule, ...]] = {}
        for rule in cast(NotifySettings, settings).rules:
            if rule.mail:
                rules["mail"] = (*rules.get("mail", ()), replace(rule, webhook=None))
            if rule.webhook:
                name = target_name(rule.webhook)
                rules[name] = (*rules.get(name, ()), replace(rule, mail=None))
        return {name: replace(settings, rules=its) for name, its in rules.items()}

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[type[Event], ...]:
        return Queue, JobEnded, JobSummary, JobMovingAgain, JobBackOnTime, *_WARNINGS

    def open(self) -> None:
        if not (rules := self.settings.rules):
            raise PluginError("it has no `rules`")
        webhook = rules[0].webhook
        self._sender = Poster(webhook) if webhook else Mailer(self.settings.smtp)
        self._daemon = self.context if isinstance(self.context, HistoryContext) else None
        self._outbox = Outbox(self._daemon.state if self._daemon else Unsaved())
        for recipient, user in list(self._outbox.drafts):  # the rules may have changed
            if all(self._recipient(it, user) != recipient for it in rules):
                del self._outbox.drafts[recipient, user]
                self.context.dropped("no_address")
        self._queues: dict[str, Envelope[Queue]] = {}
        if self.context.checking:
            self._show_what_would_go()
            self._sender.check()

    def write(self, batch: Batch) -> None:
        now, marks = batch.time or time.time(), self._outbox.marks
        for key in batch.gone:
            self._queues.pop(key, None)
        self._queues |= {it.key: cast(Envelope[Queue], it) for it in batch.snapshots}
        for number, fact in zip(batch.fact_numbers, batch.facts, strict=True):
            if number > marks.get("fact", 0):  # after a failure, the same facts come again
                self._take(cast(Envelope[JobFact], fact), now)
                marks["fact"] = number
        self._save()
        if batch.ready or batch.last:
            self._send_what_is_due(now, everything=batch.last and not self._daemon)
            self._draft_digests(now)

    def _take(self, envelope: Envelope[JobFact], now: float) -> None:
        fact, outbox = envelope.event, self._outbox
        for topic in _CLEARS.get(fact.kind, ()):
            outbox.withdraw(fact.user, fact.job, topic)
        if isinstance(fact, JobSummary) and not fact.requeued:
            outbox.change(fact.user, fact.job, JobEnded.kind, partial(self._with_summary, fact))
        elif isinstance(fact, (JobEnded, *_WARNINGS)):
            notice = notice_of(fact, json_line(envelope).strip())
            rules = self._rules_for(fact.kind, fact.user, getattr(fact, "outcome", None))
            for recipient in {it for rule in rules if (it := self._recipient(rule, fact.user))}:
                outbox.add((recipient, fact.user), notice, now)

    def _with_summary(self, closing: JobSummary, notice: Notice) -> Notice:
        queue = JobIndex(self._queues.values()).queue(closing.cluster, closing.scheduler)
        flags, advice = queue.event.request_flags if queue else {}, []
        with suppress(PluginError):  # without its earlier runs, advice could be too low
            if self._daemon:
                advice = self._daemon.past.advice(closing, flags)
            elif closing.scheduler == "exec":  # in a job, the command may be only a part
                advice = advise(closing)
        return replace(notice, details=(*notice.details, *closing_lines(closing, advice)))

    def _rules_for(self, topic: str, user: str, outcome: str | None = None) -> Iterator[Rule]:
        for rule in self.settings.rules:
            is_about = not rule.users or matches_any(user, rule.users)
            fits = topic in rule.events and not (
                rule.outcomes and outcome and outcome not in rule.outcomes
            )
            if fits and is_about and not matches_any(user, rule.except_users):
                yield rule

    def _recipient(self, rule: Rule, user: str) -> str | None:
        if not rule.mail or USER not in rule.mail:
            return rule.mail or "webhook"
        if user and is_an_address(address := rule.mail.replace(USER, user)):
            return address
        if user:
            self.context.log.warning("the user %r makes no address, and is not told", user)
            self.context.dropped("no_address")
        return None

    def _send_what_is_due(self, now: float, everything: bool) -> None:
        outbox, settings = self._outbox, self.settings
        due = outbox.due(now, settings.group_wait, settings.min_interval)
        deadline, index = Deadline(settings.timeout / 3), JobIndex(self._queues.values())
        for key, draft in list(outbox.drafts.items() if everything else due):
            may_wait = not everything and now - draft.began < _ARRAY_WAIT_SECONDS
            waiting = _of_unfinished_arrays(draft, index) if may_wait else ()
            if len(waiting) < len(draft.notices) and deadline.remaining():
                self._send(key, draft, waiting, now)
                self._save()

    def _send(self, key: Row, draft: Draft, waiting: tuple[Notice, ...], now: float) -> None:
        held = set(map(id, waiting))
        try:
            ready = [it for it in draft.notices if id(it) not in held]
            self._sender.send(key[0], key[1], ready, draft.left_out)
        except RefusedError as error:
            self.context.log.warning("a message was refused: %s", error)
            if not error.for_good and now - draft.began < _GIVE_UP_SECONDS:
                self._outbox.drafts[key] = replace(draft, not_before=now + _RETRY_SECONDS)
                return
            self.context.dropped("refused")
        self._outbox.sent(key, now, waiting)

    def _draft_digests(self, now: float) -> None:
        """The first is for the first week to end after it was set up."""
        marks, (since, until) = self._outbox.marks, last_week(now)
        is_wanted = any("weekly_digest" in it.events for it in self.settings.rules)
        if self._daemon and is_wanted and until > marks.setdefault("week", until):
            digest = Digest(LiveJobs(past=self._daemon.past), since, until)
            rankings: dict[str, list[dict[str, Any]]] = {}
            for totals in digest.users:
                rules = list(self._rules_for("weekly_digest", user := totals["user"]))
                for recipient, rule in {self._recipient(it, user): it for it in rules}.items():
                    if recipient and USER in (rule.mail or ""):
                        self._outbox.add((recipient, user), digest.for_user(totals), now)
                    elif recipient:
                        rankings.setdefault(recipient, []).append(totals)
            for recipient, users in rankings.items():
                self._outbox.add((recipient, ""), digest.for_staff(users), now)
            marks["week"] = until
        self._save()

    def _save(self) -> None:
        if self._daemon:
            self._daemon.save_state()

    def _show_what_would_go(self) -> None:
        example = Notice(
            topic=JobEnded.kind,
            cluster=self.context.cluster,
            job_id="42",
            job_name="train",
            headline="has failed",
        )
        for rule in self.settings.rules:
            only = f" ({', '.join(rule.outcomes)})" * bool(rule.outcomes)
            self.context.found(
                f"{', '.join(rule.events)}{only}: to {rule.mail or self._sender.name}"
            )
        self.context.found(f"for example: {compose([example], 0, self._sender.quote).subject}")
        self.context.found(f"tries {self._sender.name}, and sends nothing")


def _of_unfinished_arrays(draft: Draft, index: JobIndex) -> tuple[Notice, ...]:
    arrays = {JobKey(it.cluster, it.scheduler, it.array) for it in draft.notices if it.array}
    going = {it for it in arrays if any(job.state != "ended" for job in index.tasks_of(it))}
    return tuple(
        it
        for it in draft.notices
        if it.topic == JobEnded.kind and (it.cluster, it.scheduler, it.array) in going
    )


@hookimpl
def register_plugins(register: Register) -> None:
    register("notify", NotifySink)
