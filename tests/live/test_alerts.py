"""The shipped alert rules, in the real promtool. test_queries.py runs them on real series."""

import json
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

RULES = Path(__file__).parents[2] / "configs" / "prometheus" / "alerts.yaml"
CASES = Path(__file__).with_name("alert_cases.yaml")


def from_hubs(series, hubs):
    if "instance=" in series["series"]:
        return [series]
    labelled = (series["series"].replace("}", f', instance="{it}", pod="{it}"}}') for it in hubs)
    return [series | {"series": it} for it in labelled]


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_alerts_fire_alike_with_one_hub_and_with_two(make_sandbox, suite):
    sandbox = make_sandbox(suite)
    shutil.copy(RULES, sandbox.folder)
    sandbox.run("promtool", "check", "rules", "--lint-fatal", RULES.name)
    for hubs in ("a", "ab"):
        cases = YAML(typ="safe").load(CASES)
        for case in cases["tests"]:
            case["input_series"] = [x for it in case["input_series"] for x in from_hubs(it, hubs)]
        (sandbox.folder / "cases.yaml").write_text(json.dumps(cases))
        report = sandbox.run("sh", "-c", "promtool test rules cases.yaml 2>&1 || echo FAILED")
        assert "FAILED" not in report, report


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    rules, cases = map(YAML(typ="safe").load, (RULES, CASES))
    names = [rule["alert"] for group in rules["groups"] for rule in group["rules"]]
    checks = [check for case in cases["tests"] for check in case["alert_rule_test"]]
    covered = {(it["alertname"], bool(it["exp_alerts"])) for it in checks}
    assert covered == {(name, fires) for name in names for fires in (True, False)}
