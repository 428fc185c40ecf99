"""A rehearsal fills the card and its memory into the profile."""

from pathlib import Path

import pytest

from s1hpc import api
from s1hpc.cards import CARDS, SIZES_GB, nominal_memory_gb
from s1hpc.launch.filling import fill_in
from s1hpc.plan.plan import make_plan
from s1hpc.plan.request import PlanRequest
from s1hpc.rehearse import card, running
from s1hpc.settings.files import read_yaml

SEEN = card.SeenCard(name="NVIDIA A100-SXM4-40GB", memory_gb=40)


@pytest.mark.parametrize(
    ("name", "measured_gib", "sold_as"),
    [
        ("NVIDIA H100 80GB HBM3", 79.2, 80),
        ("NVIDIA H200", 139.8, 141),
        ("NVIDIA L4", 22.0, 24),
        ("NVIDIA A100-SXM-64GB", 63.4, 64),
        ("NVIDIA A100-SXM4-80GB MIG 3g.40gb", 39.3, 40),
        ("NVIDIA A40", 11.6, 12),
        ("AMD Instinct MI250X", 63.98, 64),
    ],
)
def test_a_cards_memory_is_given_as_it_is_sold(name, measured_gib, sold_as):
    assert nominal_memory_gb(name, measured_gib) == sold_as
    assert SIZES_GB.keys() == {each.name for each in CARDS.values()}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "gpu:  # ours\n    # keep\n    type: 'x'\nqos: ~\n",
            "gpu:  # ours\n    memory_gb: 40\n    # keep\n    type: 'x'\nqos: ~\n",
        ),
        ("gpu:\r\n  # Why.\r\n  # memory_gb: ?\r\n", "gpu:\r\n  # Why.\r\n  memory_gb: 40\r\n"),
        ("gpu: {type: x}  # ours\n", 'gpu: {"memory_gb": 40, type: x}  # ours\n'),
        ('{"gpu": {}}\n', '{"gpu": {"memory_gb": 40}}\n'),
        ("setup:\n-   a  # b", "setup:\n-   a  # b\ngpu:\n  memory_gb: 40\n"),
        ("gpu: {memory_gb: 32}", "gpu: {memory_gb: 32}"),
        ('{"qos": "high"}', None),
        ("cpu: &both {max_time: 5}\ngpu: *both\n", None),
    ],
)
def test_filling_in_changes_nothing_else(tmp_path, before, after):
    """`None`: it cannot be done."""
    real, link = tmp_path / "real.yaml", tmp_path / "link.yaml"
    real.write_bytes(before.encode())
    real.chmod(0o600)
    link.symlink_to(real)
    assert fill_in(link, "gpu", {"memory_gb": 40}) == (after is not None)
    assert real.read_bytes().decode() == (after or before)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)


def planned(profile, **options):
    Path("site.yaml").write_text(profile)
    return make_plan(PlanRequest.of(["train"], {"job": "s1-7b", "cluster": "site.yaml"} | options), None)


def test_what_the_user_wrote_stays_even_in_a_profile_that_is_extended(here, monkeypatch):
    monkeypatch.setattr("s1hpc.launch.site_facts.run_client", lambda *_: "gpu|up|1:00:00|64|256000|gpu:big:4|(null)")
    Path("base.yaml").write_text("gpu: {memory_gb: 80}")
    plan = planned("extends: base\ngpu: {type: big}")
    assert card.keep_in_profile(plan, SEEN).startswith("wrote gpu.card: NVIDIA A100-SXM4-40GB to ")
    assert read_yaml(Path("site.yaml"))["gpu"] == {"type": "big", "card": SEEN.name}
    assert not card.should_look(planned(Path("site.yaml").read_text()))


def test_the_card_of_another_partition_serves_only_that_rehearsal(here):
    profile = "undecided: [gpu.memory_gb]\ngpu: {partition: ai}"
    plan = planned(profile, partition="debug")
    assert card.should_look(plan)
    assert "asks for other nodes" in card.keep_in_profile(plan, SEEN)
    assert Path("site.yaml").read_text() == profile
    assert card.planned_for(plan, SEEN).cluster.gpu.memory_gb == 40


def test_one_card_does_not_speak_for_a_partition_whose_nodes_differ(here, monkeypatch):
    sinfo = "gpu|up|1:00:00|20|256000|gpu:4|(null)\ngpu|up|1:00:00|64|1024000|gpu:8|(null)"
    monkeypatch.setattr("s1hpc.launch.site_facts.run_client", lambda *_: sinfo)
    assert "the nodes differ" in card.keep_in_profile(planned("gpu: {partition: gpu}"), SEEN)


@pytest.mark.parametrize(
    ("choice", "is_written"),
    [
        ("type: a100", False),
        ("sbatch: {constraint: ib}", False),
        ("sbatch: {constraint: gpu40|gpu80}", False),
        ("type: h100", False),
        ("sbatch: {constraint: gpu40&ib}", True),
    ],
)
def test_a_type_or_constraint_must_leave_nodes_that_are_alike(here, monkeypatch, choice, is_written):
    sinfo = "gpu|up|1:00:00|64|256000|gpu:a100:4|ib,gpu40\ngpu|up|1:00:00|64|256000|gpu:a100:4|ib,gpu80"
    monkeypatch.setattr("s1hpc.launch.site_facts.run_client", lambda *_: sinfo)
    done = card.keep_in_profile(planned(f"gpu: {{partition: gpu, {choice}}}"), SEEN)
    assert done.startswith("wrote") == is_written


PRETEND_A_GPU = """
import runpy, torch
from s1hpc.rehearse import node
torch.cuda.device_count, torch.version.cuda = lambda: 1, None
node._try_card = lambda: node.FoundCard(name="NVIDIA A100-SXM4-40GB", memory_gb=39.4)
import sys; del sys.argv[1:sys.argv.index("work")]
runpy.run_module("s1hpc", run_name="__main__")
"""


@pytest.mark.slow
def test_a_job_on_slurm_finds_the_card_that_init_left_open(slurm, tiny_model, monkeypatch):
    profile = api.init("site.yaml")
    before = profile.read_text()
    Path("pretend.py").write_text(PRETEND_A_GPU)
    options = {"job": "s1-7b", "model": tiny_model, "cluster": profile}

    def stop_before_the_miniatures(plan):
        raise KeyboardInterrupt(plan.cluster.gpu.memory_gb)

    monkeypatch.setattr(running, "_real_run_findings", stop_before_the_miniatures)
    with pytest.raises(KeyboardInterrupt, match="40"):
        api.rehearse(**options, settings={"cluster.prefix": ["python", str(Path("pretend.py").resolve())]})

    assert profile.read_text() == before.replace("# memory_gb: ?", "memory_gb: 40")
    assert api.dry_run(**options)[0].plan.cluster.gpu.memory_gb == 40
