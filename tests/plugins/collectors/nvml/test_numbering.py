import os

import pytest

from jobbus_plugins.collectors.nvml import gres, numbering
from jobbus_plugins.collectors.nvml.settings import NvmlSettings

FILES = "Name=gpu File=/dev/nvidia[1,0]"


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("AutoDetect=nvml", "pci"),
        (f"autodetect = NVML\n{FILES}", "pci"),
        ("NodeName=n[1-9] AutoDetect=nvidia", "minor"),
        ("AutoDetect=nvidia\nName=gpu File=/dev/nvidia[10,2]", (2, 10)),
        (f"NodeName=n2 AutoDetect=nvml\n{FILES}", (1, 0)),
        (f"NodeName=n1 AutoDetect=off {FILES}\nAutoDetect=nvml", (1, 0)),
        (f"#AutoDetect=nvml\nNodeName=n1.lan \\\r\n  {FILES} # File=/dev/nvidia7", (1, 0)),
        (f"NodeName=n[10-11] {FILES}\nNodeName=m,n[0-1] name=gpu file=/dev/nvidia3", (3,)),
        (f'Name=shard File=/dev/nvidia2\nName=gpu File="/dev/nvidia5"\n{FILES}', (5, 1, 0)),
        (
            f"Name=gpu MultipleFiles=/dev/nvidia2,/dev/nvidia-caps/nvidia-cap21\n{FILES}",
            (None, 1, 0),
        ),
        ("Name=gpu Count=4", ()),
        ("Include more.conf", (1, 0)),
        ("Name=gpu Type=a100 File=/dev/nvidia[0,2]\nName=gpu Type=T4 File=/dev/nvidia1", (1, 0, 2)),
    ],
)
def test_gres_conf_is_read_for_this_node(tmp_path, text, order):
    (tmp_path / "gres.conf").write_text(text)
    (tmp_path / "more.conf").write_text(FILES)
    (tmp_path / "slurm.conf").write_text(
        "NodeName=n0 Gres=gpu:a100:2,gpu:t4:1\nNodeName=DEFAULT Gres=gpu:t4:1,gpu:a100:2\n"
        "NodeName=n[1-2] CPUs=8"
    )
    assert gres.read_order(tmp_path / "gres.conf", {"n1"}) == order


@pytest.fixture
def indexes(nvml, collector):
    nvml.install(3, minors=(2, 0, 1))

    def poll(**settings):
        bench = collector(**settings)
        bench.gpus()
        return [gpu.scheduler_index for gpu in bench.gpus().values()]

    return poll


@pytest.mark.parametrize(
    ("order", "expected"),
    [("auto", [0, 1, 2]), ("minor", [2, 0, 1]), (("GPU-2", "GPU-0"), [1, None, 0])],
)
def test_the_order_is_a_setting(indexes, caplog, order, expected):
    assert indexes(slurm_order=order) == expected
    assert caplog.text.count("Slurm's GPU indexes follow") == 1


def test_detection_without_nvml_goes_by_device_file(indexes, tmp_path):
    (tmp_path / "gres.conf").write_text("AutoDetect=nvidia")
    assert indexes(gres_conf=tmp_path / "gres.conf") == [2, 0, 1]


def test_gres_conf_is_found_beside_slurm_conf(indexes, tmp_path, monkeypatch):
    (tmp_path / "gres.conf").write_text(FILES)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    assert indexes() == [None, 1, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"NodeName=n2 {FILES}", "neither AutoDetect nor GPU files for node n1"),
        ("Include gres.conf", "includes itself"),
        ("Name=gpu File=/dev/nvidia[3-", "is not a host list"),
        ("Name=gpu File=/dev/nvidia[0-9999]", "more than 256 GPUs"),
        ("x" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_no_order_is_guessed_from_a_file_that_is_no_use(indexes, tmp_path, caplog, text, cause):
    (tmp_path / "gres.conf").write_text(text)
    assert indexes(gres_conf=tmp_path / "gres.conf") == [None] * 3
    assert [cause in line and "set `slurm_order`" in line for line in caplog.messages] == [True]


def test_a_file_that_never_answers_costs_only_the_indexes(indexes, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(numbering, "_READ_TIMEOUT", 0.05)
    os.mkfifo(path := tmp_path / "gres.conf")
    assert indexes(gres_conf=path) == [None] * 3
    assert "cannot use gres.conf (timed out" in caplog.text
    path.write_text("")


def test_pci_order_counts_the_cards_that_a_device_cgroup_hides(indexes, tmp_path):
    for bus in ("07", "1a", "1b", "1c"):
        (tmp_path / f"proc/driver/nvidia/gpus/0000:{bus}:00.0").mkdir(parents=True)
    assert indexes(slurm_order="pci") == [1, 2, 3]


def test_whole_cards_come_first_and_then_instances_by_their_cards_device_files(nvml, indexes):
    nvml.install(3, minors=[2, 1, 0])
    nvml.partition(0, 0, 2)
    assert indexes() == [None, 2, 3, 0, 1]
    nvml.partition(1, 1)
    nvml.partition(2)
    assert indexes() == [None, 1, 2, None, 0, None]


@pytest.mark.parametrize("order", [(), ("0", "1"), ("GPU-a", "GPU-a")])
def test_a_list_that_is_not_of_distinct_uuids_is_refused(order):
    with pytest.raises(ValueError, match="slurm_order"):
        NvmlSettings(slurm_order=order)


def test_pci_order_leaves_out_a_card_that_the_driver_excludes(indexes, tmp_path):
    for bus, excluded in [("07", "Yes"), ("1a", "No"), ("1b", "No"), ("1c", "No")]:
        (card := tmp_path / f"proc/driver/nvidia/gpus/0000:{bus}:00.0").mkdir(parents=True)
        (card / "information").write_text(f"Model: \t\t A100\nGPU Excluded:\t {excluded}\n")
    assert indexes(slurm_order="pci") == [0, 1, 2]
