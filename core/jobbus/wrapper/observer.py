"""The pipeline around one command, in a process that the command does not depend on."""

import json
import logging
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from jobbus.config import Config, ConfigError, Entry, bare_config, load_config
from jobbus.config.convert import convert_struct
from jobbus.config.document import Item
from jobbus.model import JobSummary
from jobbus.model.commands import CommandExit, CommandView, WrappedCommand
from jobbus.plugin import Collector, CollectorSettings, Duration, PluginError
from jobbus.plugin.deadline_thread import describe
from jobbus.plugin.discovery import Registry, discover
from jobbus.plugin.secrets import redact
from jobbus.runtime.in_memory import in_memory
from jobbus.runtime.main_loop import MainLoop
from jobbus.wrapper import processes
from jobbus.wrapper.findings import Findings, send_findings
from jobbus.wrapper.identity import Options

log = logging.getLogger("jobbus")

_STEP_SECONDS = 1.0
_ORPHANED_SECONDS = 10.0
_MAX_WARNINGS = 5
_COMMAND_TTL = 60.0


class _Warnings(logging.Handler):
    """Kept for the end, since a line of ours must not land in the middle of the command's."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.first: dict[str, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if len(self.first) < _MAX_WARNINGS:
            source = record.name.removeprefix("jobbus").lstrip(".").replace(".", " ")
            text = redact(f"{source}: {record.getMessage()}").removeprefix(": ")[:500]
            self.first.setdefault(source or text, text.encode(errors="replace").decode())


def observe(link: socket.socket, options: Options, at_limit: Callable[[Findings], None]) -> None:
    warnings = _Warnings()
    logging.basicConfig(handlers=[warnings], force=True)
    os.dup2(2, 1)  # standard output is the command's, whatever a sink's settings say
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(link, messages), daemon=True).start()
    registry = discover()
    try:
        path = options.config_path
        config = load_config(path, registry) if path else bare_config(registry)
        if options.pattern is not None:
            config = _with_pattern(config, registry, options)
        if options.notify is not None:
            config = _with_notify(config, registry, options.notify)
    except ConfigError as error:
        link.sendall(json.dumps(str(error)).encode() + b"\n")
        return
    link.sendall(b"null\n")
    processes.let_go_of_inherited(keep=[1])
    findings = Findings()
    try:
        if not (start := messages.get()):
            return
        command = msgspec.convert(json.loads(start) | {"stage": "before"}, WrappedCommand)
        own = _for_one_command(config, registry)
        with in_memory(own, registry, own.of_role("sink")) as loop:
            loop.collectors.start(own.of_role("collector"))
            collector, told = _collector("command", config, registry), False
            for stage in _stages(command, messages):
                view = _step(loop, collector, stage)
                if view.at_limit and not (told or stage.exit):
                    told = True
                    at_limit(_findings(view, view.at_limit))
            findings = _findings(view, _summary(loop))
            send_findings(link, findings)  # at once, in case a sink never finishes
    except Exception as error:
        log.error("%s", describe(error))
    send_findings(link, replace(findings, warnings=tuple(warnings.first.values())))


def _listen(link: socket.socket, messages: "queue.SimpleQueue[bytes]") -> None:
    """Pass the supervisor's lines on, and an empty one if it dies. Never outlive it for long."""
    try:
        for line in link.makefile("rb"):
            messages.put(line)
    except OSError:
        pass
    messages.put(b"")
    time.sleep(_ORPHANED_SECONDS)
    os._exit(1)


def _stages(
    command: WrappedCommand, messages: "queue.SimpleQueue[bytes]"
) -> Iterator[WrappedCommand]:
    """Yield the command as it is at each second, until the supervisor says that it has ended."""
    yield command
    yield replace(command, stage="started")
    message = None
    while message is None:
        if messages.empty():
            yield replace(command, stage="running")
        with suppress(queue.Empty):
            message = messages.get(timeout=_STEP_SECONDS)
    ending = msgspec.json.decode(message, type=CommandExit) if message else None
    yield replace(command, stage="running", exit=ending)
    yield replace(command, stage="ended", exit=ending)


def _step(loop: MainLoop, collector: Entry, command: WrappedCommand) -> CommandView:
    """Show the command to its collector, and put the answer through the processors."""
    cluster = loop.config.daemon.cluster
    loop.accept(loop.services.envelopes.stamp(command, cluster, "daemon", _COMMAND_TTL))
    loop.accept_waiting()
    loop.collectors.runner(collector).poll()
    loop.tick()
    return next((it.event for it in loop.latest(CommandView)), CommandView())


def _summary(loop: MainLoop) -> JobSummary | None:
    stored = loop.services.journal.facts_after(0, loop.config.daemon.max_facts)
    facts = (loop.services.codec.decode(frame).event for _, frame in stored)
    return next((it for it in facts if isinstance(it, JobSummary)), None)


def _findings(view: CommandView, summary: JobSummary | None) -> Findings:
    return Findings(
        summary=summary,
        progress=view.progress,
        blind_spots=view.blind_spots,
        request_flags=view.request_flags,
    )


def _with_pattern(config: Config, registry: Registry, options: Options) -> Config:
    """Add the command line's pattern to those of the `command` collector."""
    old = _collector("command", config, registry)
    settings: Any = old.settings
    try:
        typed = msgspec.convert(
            {"patterns": [{"regex": options.pattern, "total": options.total}]}, type(settings)
        )
    except msgspec.ValidationError as error:
        raise ConfigError(f"--pattern: {str(error).partition(' - at ')[0]}") from None
    new = Entry(
        old.name, old.plugin, replace(settings, patterns=(*typed.patterns, *settings.patterns))
    )
    entries = (new, *(it for it in config.entries if it is not old))
    return Config(config.daemon, entries, config.unloadable)


def _with_notify(config: Config, registry: Registry, target: str) -> Config:
    """It replaces the rules of the file's own `notify`, and uses its mail server."""
    registry.load_deferred("notify")
    plugin = registry.plugins["sink", "notify"].plugin
    rule = {"webhook" if "://" in target else "mail": target}
    try:
        settings: Any = convert_struct(Item.of({"rules": [rule]}, "", ""), plugin.settings_type())
    except ConfigError as error:
        raise ConfigError(f"--notify: {str(error).split(': ', 2)[-1]}") from None
    listed: list[Any] = [it.settings for it in config.entries if it.plugin is plugin]
    new = Entry("--notify", plugin, replace(settings, smtp=(listed or [settings])[0].smtp))
    return Config(
        config.daemon,
        (*(it for it in config.entries if it.plugin is not plugin), new),
        config.unloadable,
    )


def _for_one_command(config: Config, registry: Registry) -> Config:
    """Swap the file's collectors for ours: a scheduler must not be polled by each of its jobs."""
    collectors = []
    for name, installed in registry.of_role("collector").items():
        if cast(type[Collector], installed.plugin).measures != "gpus":
            continue
        gpus = _collector(name, config, registry)
        if gpus in config.entries or gpus.plugin.detect():
            often = replace(gpus.settings, interval=Duration(_STEP_SECONDS), ttl=Duration(30))
            collectors.append(Entry(gpus.name, gpus.plugin, often))
    if config.of_role("sink"):
        collectors.append(_collector("host", config, registry))
    others = (entry for entry in config.entries if entry.plugin.role != "collector")
    return Config(
        config.daemon,
        (*map(_in_the_jobs_cluster, collectors), *others),
        tuple(each for each in config.unloadable if each.role != "collector"),
    )


def _in_the_jobs_cluster(entry: Entry) -> Entry:
    settings = cast(CollectorSettings, entry.settings)
    return Entry(entry.name, entry.plugin, replace(settings, cluster=None))


def _collector(name: str, config: Config, registry: Registry) -> Entry:
    """Return the file's entry for a type of collector, or else one with its defaults."""
    if not (installed := registry.of_role("collector").get(name)):
        raise PluginError(f"no `{name}` collector: {registry.why_broken(name) or 'not installed'}")
    plugin = installed.plugin
    listed = (entry for entry in config.entries if entry.plugin is plugin)
    return next(listed, Entry(name, plugin, plugin.settings_type()()))
