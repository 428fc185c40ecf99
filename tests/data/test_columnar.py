"""Parquet and Arrow files have only the columns in use decoded, and give what the same rows do as JSON lines."""

import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s1hpc.curate.features import join_features
from s1hpc.data.inspection import inspect
from s1hpc.data.problems import read_problems, read_questions
from s1hpc.data.traces import question_id, read_traces
from s1hpc.errors import UserError
from s1hpc.settings.sources import Source
from support import write_rows


def write_parquet(path, table):
    pyarrow.parquet.write_table(table, path, row_group_size=3)


def write_arrow(path, table):
    with pyarrow.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)


@pytest.fixture(params=["parquet", "arrow"], scope="module")
def saved(request, tmp_path_factory):
    write = {"parquet": write_parquet, "arrow": write_arrow}[request.param]
    path = tmp_path_factory.mktemp("columnar") / f"rows.{request.param}"

    def saved(table, **fields):
        write(path, table)
        return Source(path=str(path), **fields)

    return saved


def traces(source):
    return list(read_traces(source, None))


def problems(source):
    return read_problems(source, None)


def questions(source):
    return read_questions(source, None)


def inspected(source):
    found = inspect(source)
    return found.kind, found.columns, list(found.rows)


def with_undecodable(row, *names):
    """A table of this row, with columns whose text is not UTF-8, so that decoding any of them raises."""
    broken = pyarrow.array([b"\xff"]).view(pyarrow.string())
    return pyarrow.table({**{name: [value] for name, value in row.items()}, **dict.fromkeys(names, broken)})


def test_a_pool_decodes_only_its_fields(saved):
    row = {"question": "Q", "deepseek_thinking_trajectory": "T", "deepseek_attempt": "A"}
    source = saved(with_undecodable(row, "metadata", "gemini_thinking_trajectory", "gemini_attempt"))
    [trace] = traces(source)
    assert (trace.question, trace.thinking, trace.answer) == ("Q", "T", "A")
    assert inspect(source).kind == "pool"
    with pytest.raises(UserError, match="not valid"):
        traces(source.model_copy(update={"columns": {"domain": "metadata"}}))


def test_a_benchmark_decodes_no_traces(saved):
    source = saved(with_undecodable({"question": "Q", "answer": "4"}, "tests", "thinking", "response"))
    assert [(problem.question, problem.answer) for problem in problems(source)] == [("Q", "4")]
    assert questions(source) == ["Q"]


def test_the_table_of_grades_decodes_only_its_own_five(saved):
    row = {"question": "Q", "domain": "D", "isgenminicorrect": True, "isqwen7bcorrect": 0, "isqwen32bcorrect": 0}
    source = saved(with_undecodable(row, "metadata", "solution", "attempt"))
    assert join_features([], source, None) == {question_id("Q")}


def test_a_row_with_values_only_in_unused_columns_is_not_taken_for_empty(saved):
    columns = {"question": ["Q", None, None], "answer": ["4", None, None], "image": [None, None, b"picture"]}
    with pytest.raises(UserError, match="row 3: the question is empty"):
        problems(saved(pyarrow.table(columns)))


def test_wide_rows_are_decoded_a_few_at_a_time(tmp_path):
    texts = [f"{number:>4000000}" for number in range(40)]
    pyarrow.parquet.write_table(pyarrow.table({"question": texts}), tmp_path / "wide.parquet")
    tracemalloc.start()
    count = sum(1 for _ in read_traces(Source(path=str(tmp_path / "wide.parquet")), None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(texts)
    assert peak < sum(map(len, texts)) / 3


CHAT = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "<think>So</think>B"}]
COLUMN_SETS = [
    {"Problem": "2+2?"},
    {"prompt": "Which?", "Passage": "Given."},
    {"answer": "B"},
    {"Answer": "Sum.\n#### 1"},
    {"reward_model": {"ground_truth": "1", "style": "rule"}},
    {"solution": "So \\boxed{1}."},
    {"thinking": "Hm", "attempt": "It is 1."},
    {"gemini_thinking_trajectory": "Hm", "gemini_attempt": "1"},
    {"r1": "Hm</think>1"},
    {"messages": CHAT},
    {"choices": ["x", "y"], "correct": "A"},
    {"A": "x", "B": "y", "J": "z"},
    {"option_a": "x", "option_b": "y"},
    {"Incorrect Answer 1": "x", "distractor2": "y"},
    {"id": 7, "subject": "S", "source": "W"},
    {"extra": {"index": 3, "text": "Nested?"}, "notes": "N", "tags": ["t"]},
]
MAPS = [{}, {}, {"id": "extra.index"}, {"question": "extra.text"}, {"thinking": "solution"}, {"response": "notes"}]


def outcome(read, source):
    try:
        return read(source)
    except UserError as error:
        return str(error).removeprefix(source.path).replace(", line ", ", row ")


@settings(max_examples=150)
@given(
    column_sets=st.lists(st.sampled_from(COLUMN_SETS), max_size=5),
    columns=st.sampled_from(MAPS),
    emptied=st.sampled_from(["none", "all", "all but notes"]),
)
def test_any_layout_reads_as_json_lines_do(saved, tmp_path_factory, column_sets, columns, emptied):
    row = {"instruction": "Solve."}
    for each in column_sets:
        row |= each
    second = {"none": row, "all": dict.fromkeys(row), "all but notes": dict.fromkeys(row) | {"notes": "N"}}[emptied]
    table = pyarrow.Table.from_pylist([row, second, row, row])
    columnar = saved(table, columns=columns)
    lines = Source(path=write_rows(tmp_path_factory.getbasetemp() / "rows.jsonl", table.to_pylist()), columns=columns)
    for read in (traces, problems, questions, inspected):
        assert outcome(read, columnar) == outcome(read, lines)
