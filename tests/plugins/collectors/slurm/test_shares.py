import json

import pytest

from jobbus.model import Share
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.shares import parse_sshare, read_shares
from tests.support.fake_slurm import RECORDINGS

FOLDER = RECORDINGS / "24.11"


@pytest.mark.parametrize(
    ("algorithm", "api"),
    [("fair-tree", "v0.0.40"), ("fair-tree", "v0.0.42"), ("classic", "v0.0.42")],
)
def test_the_json_gives_what_sshare_printed(algorithm, api):
    printed = parse_sshare((FOLDER / f"sshare-{algorithm}.txt").read_text(), pytest.fail)
    reply = (FOLDER / f"shares-{algorithm}-{api}.json").read_bytes()
    assert read_shares([reply[:500], reply[500:]], pytest.fail) == printed
    factor = None if algorithm == "fair-tree" else 1.0
    assert Share("physics", "", factor, 0.333333, 0.0) in printed.shares
    assert len(printed.shares) == 12


def test_a_user_has_one_row_in_each_account():
    rows = ["ml|al|gpu|0.1||", "ml|al||0.2||", "ml|bo|gpu|0.3||", "ml|bo|cpu|0.4||"]
    shares = parse_sshare("\n".join(rows), pytest.fail).shares
    assert shares == (Share("ml", "al", 0.2), Share("ml", "bo", 0.4))


def test_figures_that_are_not_finite_are_unknown():
    assert parse_sshare(" ml|||-nan|inf|0.5", pytest.fail).shares == (Share("ml", used=0.5),)


def test_a_malformed_row_costs_only_itself():
    errors = []
    text = "a|b|||1|1|1\nml|||high|1|1\nml|al||1|1|1"
    good = {"name": "al", "parent": "ml", "type": ["USER"], "fairshare": {"factor": 1, "level": 1}}
    reply = json.dumps({"shares": {"shares": [good | {"name": 5}, good]}}).encode()
    assert parse_sshare(text, errors.append).shares == (Share("ml", "al", 1, 1, 1),)
    assert read_shares([reply], errors.append).shares == (Share("ml", "al", 1),)
    assert len(errors) == 3


def test_a_cluster_with_no_shares_is_told_what_they_need():
    with pytest.raises(PluginError, match="need slurmdbd"):
        parse_sshare("", pytest.fail)
    with pytest.raises(PluginError, match="need slurmdbd"):
        read_shares([b'{"shares": {"shares": []}}'], pytest.fail)
