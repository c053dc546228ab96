"""`jobbus check --schema`, with another distribution installed."""

import json

from jsonschema import Draft7Validator

from tests.support import third_party
from tests.support.daemon import run_jobbus

ACME = """
from typing import Annotated
from jobbus.plugin import Sink, SinkSettings, doc, hookimpl

class AcmeSettings(SinkSettings, frozen=True, kw_only=True):
    room: Annotated[str, doc("Where to post.")]
    tries: int = 3

class Acme(Sink):
    settings: AcmeSettings
    def write(self, batch): ...

@hookimpl
def register_plugins(register):
    register("acme", Acme)
"""


def test_the_command_covers_the_installed_plugins(tmp_path):
    result = run_jobbus("check", "--schema", env=third_party.install(tmp_path, acme=ACME))
    schema = json.loads(result.stdout)
    Draft7Validator.check_schema(schema)
    settings = schema["definitions"]["sink.acme"]["properties"]
    assert (settings["room"]["description"], settings["tries"]["default"]) == ("Where to post.", 3)
    assert Draft7Validator(schema).is_valid({"sinks": {"acme": {"room": "a"}}})
    assert not Draft7Validator(schema).is_valid({"sinks": {"acme": None}})
