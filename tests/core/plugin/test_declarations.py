import pytest

from jobbus.config import load_config
from jobbus.model import Capacity, Fact, Family, Job, Snapshot, Table
from jobbus.plugin import Collector, CollectorSettings, Processor, Sink, SinkSettings
from tests.support.rig import registry_with

FILES = Family("files", "Files.")


def variant(base, **declared):
    methods = {name: lambda self, *given: () for name in base.__abstractmethods__}
    return type("Mistaken", (base,), methods | declared)


@pytest.mark.parametrize(
    ("plugin", "said"),
    [
        (variant(Processor, inputs=(Capacity)), "needs a comma"),
        (variant(Processor, inputs=[Capacity]), "not a tuple"),
        (variant(Processor, inputs=("queue",)), "'queue': not Table, nor a type of event"),
        (variant(Processor, inputs=(Job,)), "nor a type of event"),
        (variant(Processor, order="last"), "order must be a number"),
        (variant(Processor, always_on="no"), "always_on must be True or False"),
        (variant(Processor, families=(FILES)), "families must be a tuple of Family"),
        (variant(Collector, families=("files",)), "families must be a tuple of Family"),
        (variant(Collector, role="sink"), "role is for jobbus to set"),
        (variant(Sink, inputs=(Fact,)), "inputs must be a method"),
        (variant(Sink, inputs=Fact), "inputs must be a method"),
        (variant(Sink, inputs=classmethod(lambda cls, settings: Table)), "needs a comma"),
        (variant(Sink, recalls="all"), "recalls must be a number"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_wrong_declaration_is_refused_with_its_cause(plugin, said):
    with pytest.raises(TypeError, match=said):
        registry_with({"mistaken": plugin})


def test_a_familys_one_label_needs_its_comma():
    with pytest.raises(ValueError, match=r'\("node",\)'):
        Family("files", "Files.", ("node"))


def test_an_event_whose_field_has_no_type_is_refused():
    class Spool(Snapshot, frozen=True):
        kind = "spool"
        files: "Missing"  # noqa: F821

    with pytest.raises(NameError, match="Missing"):
        registry_with(events=[Spool])


class Claiming(CollectorSettings, frozen=True, kw_only=True):
    def claims(self):
        return "jobs"


class Needy(SinkSettings, frozen=True, kw_only=True):
    path: str


def test_what_depends_on_settings_is_checked_with_the_file(tmp_path):
    plugins = {
        "claiming": variant(Collector, __annotations__={"settings": Claiming}),
        "needy": variant(Sink, __annotations__={"settings": Needy}, inputs=lambda it: it.missing),
    }
    (tmp_path / "c.yaml").write_text("collectors: {claiming: }\nsinks: {needy: {path: a}}")
    broken = load_config(tmp_path / "c.yaml", registry_with(plugins)).unloadable
    assert "`claims()` must return a tuple" in broken[0].error
    assert "no attribute 'missing'" in broken[1].error
