"""A short, seeded run of each fuzz target. `make fuzz` is the long one."""

from collections import OrderedDict
from itertools import cycle, islice
from random import Random

import pytest

from jobbus.plugin import secrets
from tests.fuzz.mutation import mutate
from tests.fuzz.targets import TARGETS

ROUNDS = 150
ROUNDS_IF_SLOW = {"configuration": 40, "recordings": 60}


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_keeps_its_promises(name, monkeypatch):
    monkeypatch.setattr(secrets, "_known", OrderedDict())  # or they would be cut from later logs
    target, random = TARGETS[name], Random(name)
    for data in islice(cycle(target.seeds()), ROUNDS_IF_SLOW.get(name, ROUNDS)):
        for _ in range(random.randrange(4)):
            data = mutate(data, target.words, random)
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"The input was {data!r}")
            raise
