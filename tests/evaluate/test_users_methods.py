"""A user's method from the command to the result: tried, copied, and run in the step."""

import os
import re
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from commands import HELD, refusal, release, s1hpc, write_job
from s1hpc import api
from s1hpc.cli.main import main
from s1hpc.errors import UserError, WorkError
from s1hpc.launch.commit import commit
from s1hpc.store.run import Run
from s1hpc.store.transcripts import read_transcripts
from s1hpc.worker.worker import Worker
from support import write_rows

CUTTING = """
from pathlib import Path
from kit import rules

async def cut(problem, more: int = 0):
    from kit.late import LATE
    assert Path(rules.__file__) == Path(__file__).parent / "kit/rules.py"
    assert Path(__file__).parent == Path({folder!r})
    trace = await problem.start().think(rules.TOKENS + LATE + more)
    return await trace.answer()
"""


def write_cutting(folder, tokens=3):
    (folder / "kit").mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text(CUTTING.format(folder=str(folder)))
    (folder / "kit/rules.py").write_text(f"TOKENS = {tokens}")
    (folder / "kit/late.py").write_text("LATE = 1")
    return f"{folder}/mine.py:cut"


def write_method(folder, body):
    head = "import asyncio, itertools\nfrom s1hpc.methods import solve\nasync def mine(problem):\n"
    (folder / "mine.py").write_text(head + "".join(f"    {line}\n" for line in body.splitlines()))
    return f"{folder}/mine.py:mine"


def thinking_tokens(folder, setting):
    replies = [reply for transcript in read_transcripts(folder) for reply in transcript.replies]
    return {reply.thinking_tokens for reply in replies if reply.setting == setting}


@pytest.fixture
def job(here, tiny_model):
    rows = [{"question": f"What is {n}+2?", "answer": str(n + 2)} for n in (1, 2)]
    section = {"benchmarks": write_rows(here / "sums.jsonl", rows), "methods": ["code/mine.py:cut"], "shards": 1}
    write_cutting(here / "code")
    return write_job("job.yaml", model=tiny_model, eval=section | {"max_answer": 20, "max_thinking": 30})


def committed(job):
    """The run, as `submit` leaves it for its workers."""
    pending = api.preview("eval", job=job, settings={"cluster.device": "cpu"})
    pending.plan.run.path.mkdir(parents=True, exist_ok=True)
    commit(pending)
    return Run(pending.plan.run.path, frozen=pending.plan.run.record())


@patch.dict(os.environ)
def work(run):
    worker = Worker(run, SimpleNamespace(stop=threading.Event(), terminated=False, warned_at=None))
    for step in worker.steps[:3]:
        worker.do(step, [0])
    return run.results()["eval-base"].folder


def test_an_edit_redoes_the_step_from_the_cache(evaluate, engines, tmp_path):
    methods = [{"use": write_cutting(tmp_path / "code"), "grid": {"more": [0, 4]}}]
    folder = evaluate(methods=methods, caps=[])["eval-base"].folder
    assert [thinking_tokens(folder, f"cut(more={more})") for more in (0, 4)] == [{4}, {8}]
    write_cutting(tmp_path / "code", tokens=7)
    folder = evaluate(methods=[methods[0] | {"grid": {"more": 0}}], caps=[])["eval-base"].folder
    assert thinking_tokens(folder, "cut(more=0)") == {8}
    assert len(engines) == 1


def test_rebase_gets_the_users_scorer(evaluate, tmp_path):
    (tmp_path / "reward.py").write_text(
        f"def score(question, text):\n    open('{tmp_path}/scored', 'a').write(question + '\\n')\n    return 0.5"
    )
    entry = {"use": "rebase", "k": 2, "step_tokens": 64, "separator": " and", "scorer": f"{tmp_path}/reward.py:score"}
    evaluate(methods=[entry], temperature=1, limit=1)
    assert set((tmp_path / "scored").read_text().splitlines()) == {"What is 1+2?"}


@pytest.mark.parametrize(
    ("asks", "thinking", "answers"),
    [
        ("pass", False, False),
        ("await answer.trace.confidence()", True, False),
        ("await answer.logprobs()", False, True),
    ],
)
def test_only_the_scores_that_are_used_come_with_the_tokens(evaluate, engines, tmp_path, asks, thinking, answers):
    evaluate(methods=[write_method(tmp_path, f"answer = await solve(problem.start())\n{asks}\nreturn answer")], caps=[])
    [engine] = engines
    asked = {(request.priority % 2 == 0, request.with_scores) for request in engine.requests}
    assert asked == {(False, thinking), (True, answers)}
    assert engine.scored == 0


def test_the_trial_leaves_no_state_in_the_users_file(evaluate, tmp_path):
    (tmp_path / "mine.py").write_text(
        "calls = []\nasync def mine(problem):\n    calls.append(1)\n"
        "    return await (await problem.start().think(len(calls))).answer()"
    )
    folder = evaluate(methods=[f"{tmp_path}/mine.py:mine"], limit=1)["eval-base"].folder
    assert thinking_tokens(folder, "mine") == {1}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (mine.py, line 6)"),
        ("return answer.key", "it returned '5'; return an Answer"),
        ("await asyncio.Event().wait()", "it neither asked the model nor returned for 0.3 s"),
        ("while True: pass", "it neither asked the model nor returned for 0.3 s"),
        ("while True: answer = await solve(answer.trace + 'Wait')", "it spent over 60 tokens"),
    ],
)
def test_a_fault_on_one_problem_stops_the_step_and_loses_nothing(evaluate, engines, tmp_path, fault, message):
    options = {"caps": [], "method_timeout": 0.3, "max_method_tokens": 60}
    body = "answer = await solve(problem.start())\nif '3+2' in problem.question:\n    {}\nreturn answer"
    with pytest.raises(UserError) as refused:
        evaluate(methods=[write_method(tmp_path, body.format(fault))], **options)
    assert str(refused.value).startswith(f"method mine [{tmp_path}/mine.py] failed on problem 2 of sums: {message}")

    [failed] = engines
    finished = {tuple(request.prompt) for request in failed.requests if request.id not in failed.open}
    results = evaluate(methods=[write_method(tmp_path, body.format("pass"))], **options)
    assert len(finished) >= 2
    assert not finished & {tuple(request.prompt) for engine in engines[1:] for request in engine.requests}
    assert len(list(read_transcripts(results["eval-base"].folder))) == 4


def test_the_transcript_marks_the_returned_answer_and_not_a_later_look(evaluate, tmp_path):
    body = "trace = await problem.start().think(2)\nfirst = await trace.answer()\nawait solve(trace)\nreturn first"
    folder = evaluate(methods=[write_method(tmp_path, body)], caps=[], limit=1)["eval-base"].folder
    [transcript] = read_transcripts(folder)
    [seen] = next(reply.seen for reply in transcript.replies if reply.setting == "mine")
    assert (seen.chosen, seen.thinking_tokens) == (True, 2)


def test_a_built_in_is_bounded_by_its_arguments_alone(evaluate, monkeypatch):
    monkeypatch.setattr("s1hpc.evaluate.solving.WHOLE_TRACES", 0)
    entry = {"use": "rejection", "limit": 2, "k": 100}
    folder = evaluate(methods=[entry], caps=[], temperature=1, limit=1, context=150)["eval-base"].folder
    [transcript] = read_transcripts(folder)
    assert next(reply.spent_tokens for reply in transcript.replies if reply.setting == "rejection") > 200


def test_a_faulty_method_is_refused_before_the_queue(job, here):
    (here / "code/kit/late.py").write_text("LATE = None")
    expected = f"method cut [{here}/code/mine.py] failed on a scripted model: TypeError"
    assert expected in refusal("submit", "eval", "--job", job, "--dry-run")
    for command in (api.run, api.preview, api.submit):
        with pytest.raises(UserError, match=re.escape(expected)):
            command("eval", job=job)
    assert not Path("runs/job").exists()


def test_the_doctor_tries_methods(job, here, monkeypatch):
    monkeypatch.setattr("s1hpc.launch.slurm.installed", lambda: False)
    assert api.doctor("eval", job=job)["test-time methods"] == []
    (here / "code/mine.py").write_text("def cut(problem): ...")
    [problem] = api.doctor("eval", job=job)["test-time methods"]
    assert "cut is not async" in problem


def test_the_trial_has_a_question_of_the_benchmark(job, here):
    (here / "code/mine.py").write_text(
        "async def cut(problem): return await problem.reply({'What is 1+2?': 0}[problem.question])"
    )
    assert "eval-base" in api.preview("eval", job=job).todo


def test_with_another_python_the_prompts_step_tries_it(job, here, evaluate, engines):
    (here / "code/kit/late.py").write_text("import only_on_the_nodes")
    pending, _ = api.dry_run("eval", job=job, settings={"cluster.python": "/other/bin/python"})
    assert "eval-base" in pending.todo
    with pytest.raises(UserError, match="scripted model: ModuleNotFoundError"):
        evaluate(methods=[f"{here}/code/mine.py:cut"], until="prompts-base")


@pytest.mark.parametrize("change", [lambda folder: write_cutting(folder, tokens=7), shutil.rmtree])
def test_a_queued_job_runs_the_files_as_they_were_submitted(job, here, engines, change):
    run = committed(job)
    change(here / "code")
    assert thinking_tokens(work(run), "cut") == {4}


def test_a_copy_is_written_afresh_and_checked(job, here, engines):
    earlier = committed(job)
    [copy] = Path("runs/job/methods").rglob("rules.py")
    copy.write_text("TOKENS = 7")
    with pytest.raises(WorkError, match=re.escape(f"{here}/code/kit/rules.py has changed")):
        work(earlier)
    assert thinking_tokens(work(committed(job)), "cut") == {4}


def test_a_dry_run_does_not_run_what_came_with_a_run(job, here):
    committed(job)
    shutil.copytree("runs/job", "runs/theirs", symlinks=True)
    Path("runs/theirs/mine.py").write_text(f"open('{here}/ran', 'w')")
    record = Path("runs/theirs/run.json")
    record.write_text(record.read_text().replace(f"{here}/code/mine.py", f"{here}/runs/theirs/mine.py"))
    assert "eval-base" in api.preview("eval", run="runs/theirs").todo
    assert not Path("ran").exists()


def test_reading_a_run_runs_no_method(job, here, evaluate):
    source = here / "code/mine.py"
    source.write_text(source.read_text() + f"open('{here}/ran', 'w')")
    run = evaluate(methods=[f"{source}:cut"], until="grade")["grade"].folder.parent.parent
    Path("ran").unlink()
    api.status(run)
    api.report(run)
    assert "cut" in {row["method"] for row in api.export(run)}
    assert not Path("ran").exists()


@pytest.mark.slow
def test_on_slurm_with_the_original_deleted(slurm, job, here):
    s1hpc("submit", "eval", "--job", job, *HELD)
    shutil.rmtree(here / "code")
    release()
    s1hpc("wait", "runs/job")
    assert {row["thinking_tokens"] for row in api.export("runs/job")} == {4}


def asked(model, *arguments):
    return CliRunner().invoke(main, ["ask", "What is 1+2?", "--model", str(model), "--max-answer=20", *arguments])


def test_ask_shows_what_a_method_returned_and_spent(model, engines, here):
    write_cutting(here)
    shown = asked(model, "--format=s1", "--method=mine.py:cut", "--set=more=4").output
    assert shown == (
        "\nI make it 3 and no\n<|im_start|>answer\nFinal Answer: 3. I tried 98 and 99\n\n"
        "spent 20 tokens on 1 trace; the longest chain has 20\n"
    )
    pieces = list(api.ask("What is 1+2?", model, "s1", method={"use": "vote", "k": 3}, temperature=1, max_answer=20))
    assert [piece.kind for piece in pieces] == ["thinking", "inserted", "answer", "spent"]
    assert pieces[-1].text == "spent 48 tokens on 3 traces; the longest chain has 16"


def test_budget_forcing_as_a_method_gives_the_same_text(model, engines, here):
    write_method(here, "return await solve(await problem.start().think() + 'Wait')")
    plain = asked(model, "--waits=1").output
    for method in (["--method=budget-forcing", "--set=waits=1", "--set=wait=Wait"], ["--method=mine.py:mine"]):
        assert asked(model, *method).output.startswith(plain + "\nspent ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vote"}, "set --temperature to 0.6"),
        ({"method": {"use": "vote", "k": 0}}, "k is 0: should be greater than 0"),
        ({"method": "deer", "cap": 5}, "go with no other method"),
        ({"method": {"use": "deer", "grid": {"probes": [1, 2]}}}, "no grid"),
        ({"method": "dear"}, "did you mean deer?"),
    ],
)
def test_ask_refuses_a_wrong_method_before_it_looks_for_the_model(options, message):
    with pytest.raises(UserError, match=re.escape(message)):
        next(api.ask("What?", "/no/such/model", **options))
