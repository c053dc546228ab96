"""The manual's examples and links, and the sample configurations."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from jobbus.config import load_config
from tests.support.rig import registry_with

CHECKOUT = Path(__file__).parents[1]
PLACES = ("*.md", "docs/*.md", "tests/**/README.md")
PAGES = sorted(page for place in PLACES for page in CHECKOUT.glob(place))
SECTION = re.compile(r"^(collectors|processors|sinks|bus):", re.MULTILINE)


def configurations():
    for path in sorted(CHECKOUT.glob("configs/*.yaml")):
        yield pytest.param(path.read_text(), id=path.name)
    for page in PAGES:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
            if SECTION.search(block):
                yield pytest.param(block, id=page.name)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("text", list(configurations()))
def test_a_sample_configuration_is_valid(text, tmp_path):
    (tmp_path / "sample.yaml").write_text(text)
    assert not load_config(tmp_path / "sample.yaml", registry_with()).unloadable


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            assert not anchor or anchor in anchors(path), f"{page.name} links to {target}#{anchor}"


def test_each_fault_names_a_test_that_exists_and_no_fault_test_is_left_out():
    table = (CHECKOUT / "tests/faults/README.md").read_text()
    rows = re.findall(r"(?m)^\| (?!Fault ).*\|(.*)\|$", table)
    named = [re.findall(r"\[(\w+)\]\(\.\./(\S+\.py)\)", row) for row in rows]
    assert all(named)

    def defined_in(path):
        names = re.findall(r"(?m)^def test_(\w+)", (CHECKOUT / "tests" / path).read_text())
        return {(name, str(path)) for name in names}

    tests = set().union(*named)
    assert not {test for test in tests if test not in defined_in(test[1])}
    for path in CHECKOUT.glob("tests/faults/test_*.py"):
        assert defined_in(path.relative_to(CHECKOUT / "tests")) <= tests


def test_each_benchmark_loads_and_is_in_the_table():
    names = [it.stem for it in CHECKOUT.glob("tests/benchmarks/bench_*.py")]
    imports = "; ".join(f"import tests.benchmarks.{it}" for it in names)
    subprocess.run([sys.executable, "-c", imports], cwd=CHECKOUT, check=True)
    in_table = re.findall(r"\| `([a-z]+)` \|", (CHECKOUT / "docs/performance.md").read_text())
    assert {f"bench_{it}" for it in in_table} == set(names)
