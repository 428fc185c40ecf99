from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s1hpc.errors import UserError
from s1hpc.models.shapes import known_shape
from s1hpc.plan.steps import plan_steps
from s1hpc.settings.base import Operational, Resources, Settings
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.job import Job
from s1hpc.settings.layers import assign, read_layers, rebase
from s1hpc.settings.validation import validate


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [(90, 90), ("90", 90), ("1:30", 2), ("12:00:00", 720), ("2-12", 3600), ("1-0:30", 1470), ("0-0:0:1", 1)],
)
def test_time_limits_are_read_as_sbatch_reads_them(limit, minutes):
    assert Resources(time=limit).time == minutes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_job_file_extends_another_with_paths_relative_to_each(here, encoding):
    Path("common").mkdir()
    Path("common/base.yaml").write_text("extends: s1\ntrain: {data: traces.jsonl}\n")
    text = "extends: common/base.yaml\r\ntrain:\r\n  learning_rate: 2e-5\r\n  resources: {time: 12:00:00}\r\n"
    Path("job.yaml").write_text(text + "eval: {benchmarks: [aime24, quiz.csv, a/b]}\r\n", encoding)
    job = validate(Job, read_layers(here / "job.yaml", "jobs"))
    assert [source.path for source in job.train.data] == [str(here / "common/traces.jsonl")]
    assert (job.train.learning_rate, job.train.resources.time, job.train.resources.nodes) == (2e-5, 720, 2)
    assert [each.path or each.hub for each in job.eval.benchmarks[1:]] == [str(here / "quiz.csv"), "a/b"]


def test_a_source_replaces_the_one_that_it_extends(here):
    Path("job.yaml").write_text("extends: s1\ntrain: {data: {path: mine.jsonl}}\n")
    (source,) = validate(Job, read_layers(here / "job.yaml", "jobs")).train.data
    assert (source.hub, source.rows) == (None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [("a: 1\n\tb: 2", "line 2: not valid YAML"), ("a: 1\na: 2", "duplicate key"), ("extends: job.yaml", "itself")],
)
def test_a_broken_job_file_is_named(here, text, message):
    Path("job.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_layers(here / "job.yaml", "jobs")


layers = st.recursive(st.integers(0, 2), lambda inner: st.dictionaries(st.sampled_from("abc"), inner), max_leaves=6)


@given(*[st.dictionaries(st.sampled_from("abc"), layers)] * 2)
def test_edits_to_a_file_apply_and_overrides_of_other_keys_stay(old, new):
    assert rebase(old, old, new) == new
    assert rebase(assign(old, "z.z", 1), old, new) == assign(new, "z.z", 1)


def test_shapes_count_the_parameters(smollm):
    assert known_shape(str(smollm)).parameters == pytest.approx(134_515_008, rel=1e-3)
    assert known_shape("Qwen/Qwen2.5-32B-Instruct").parameters == pytest.approx(32.76e9, rel=1e-3)


EVERYTHING = {
    "model": "a/b",
    "curate": {"pool": "a/pool", "solvers": "a/solver", "teacher": "a/teacher", "judge": "claude"},
    "train": {},
    "eval": {"benchmarks": "a/quiz", "judge": "claude", "temperature": 1, "caps": 5},
}
CANDIDATES = [True, False, 7, 3000, 0.5, "c/d", "{question}!", [0.5, 0.5], {"question": "q"}]


def leaves(settings, prefix="", operational=False):
    for name, field in type(settings).model_fields.items():
        value, marked = getattr(settings, name), operational or Operational in field.metadata
        yield from (
            leaves(value, f"{prefix}{name}.", marked) if isinstance(value, Settings) else [(prefix + name, marked)]
        )


def keys(settings):
    return [step.key for step in plan_steps(validate(Job, settings), Cluster())]


def test_a_setting_changes_a_key_unless_it_is_operational():
    job = validate(Job, EVERYTHING)
    words = [word for word in str(Job.model_json_schema()).split("'") if word.isidentifier()]
    before, wrong = keys(EVERYTHING), []
    for dotted, operational in leaves(job):
        for value in [*CANDIDATES, *dict.fromkeys(words)]:
            try:
                if validate(Job, changed := assign(EVERYTHING, dotted, value)) != job:
                    wrong += [dotted] * ((keys(changed) == before) != operational)
                    break
            except UserError:
                continue
    assert wrong == ["train.columns"], "which has no data to apply to in a job that curates"
