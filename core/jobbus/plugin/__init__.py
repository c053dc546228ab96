"""What a plugin is written against."""

from jobbus.plugin.base import Batch, Collector, Plugin, Processor, Sink
from jobbus.plugin.cgroups import CgroupLayout
from jobbus.plugin.checks import check_listening, check_writable
from jobbus.plugin.commands import CommandError, run_command, stream_command
from jobbus.plugin.context import CollectorContext, Context, Deadline
from jobbus.plugin.errors import PluginError
from jobbus.plugin.hooks import Register, RegisterEvent, RegisterLayout, hookimpl
from jobbus.plugin.http import HttpClient, HttpError, Reply, Url
from jobbus.plugin.latency import CallTimer
from jobbus.plugin.logs import LogChunk, LogProblem, LogReader, LogStream, LogUnreadableError
from jobbus.plugin.processes import ProcessOwners
from jobbus.plugin.secrets import Secret, read_token
from jobbus.plugin.settings import (
    Address,
    CollectorSettings,
    Duration,
    NameKind,
    ProcessorSettings,
    Settings,
    SinkSettings,
    Span,
    doc,
    matches_any,
)
from jobbus.plugin.state import State
from jobbus.plugin.tick import Tick
from jobbus.plugin.tls import ClientTls

__all__ = [
    "Address",
    "Batch",
    "CallTimer",
    "CgroupLayout",
    "ClientTls",
    "Collector",
    "CollectorContext",
    "CollectorSettings",
    "CommandError",
    "Context",
    "Deadline",
    "Duration",
    "HttpClient",
    "HttpError",
    "LogChunk",
    "LogProblem",
    "LogReader",
    "LogStream",
    "LogUnreadableError",
    "NameKind",
    "Plugin",
    "PluginError",
    "ProcessOwners",
    "Processor",
    "ProcessorSettings",
    "Register",
    "RegisterEvent",
    "RegisterLayout",
    "Reply",
    "Secret",
    "Settings",
    "Sink",
    "SinkSettings",
    "Span",
    "State",
    "Tick",
    "Url",
    "check_listening",
    "check_writable",
    "doc",
    "hookimpl",
    "matches_any",
    "read_token",
    "run_command",
    "stream_command",
]
