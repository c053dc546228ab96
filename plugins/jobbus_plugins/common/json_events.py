"""An event as the `json` sink writes it, and as webhooks get it."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec

from jobbus.model import Envelope, Fact, ForeignFact, ForeignSnapshot

_OTHER_LINE_ENDS = re.compile("[\x85\u2028\u2029]")


def json_line(envelope: Envelope[Any]) -> bytes:
    event = envelope.event
    moment = event.time if isinstance(event, Fact) else envelope.time
    common = {
        "time": datetime.fromtimestamp(moment, UTC),
        "type": envelope.kind,
        "cluster": envelope.cluster,
        "node": envelope.node,
        "source": envelope.source,
    }
    foreign = isinstance(event, ForeignFact | ForeignSnapshot)
    fields = event.fields if foreign else msgspec.structs.asdict(event)
    own = {name: value for name, value in fields.items() if value is not None}
    common["node"] = own.get("node", envelope.node)  # where it happened, not the hub that saw it
    text = msgspec.json.encode(common | own | common).decode()
    # JSON allows these raw in a string, but some readers would split the line at them.
    return _OTHER_LINE_ENDS.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode() + b"\n"
