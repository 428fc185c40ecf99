"""The CPU steps that come before any GPU is held: read the benchmarks, and try each model's prompts."""

from collections import defaultdict
from pathlib import Path

from s1hpc.data.decontaminate import Index
from s1hpc.data.problems import read_problems
from s1hpc.data.rows import Problem, stored_problems
from s1hpc.errors import UserError
from s1hpc.generate.forcing import TokenFormat
from s1hpc.grading.custom import load_grader
from s1hpc.models.chat import Chat
from s1hpc.models.download import model_folder
from s1hpc.settings.eval_models import EvalModel, eval_models
from s1hpc.settings.job import Job
from s1hpc.store.files import read_whole_lines, write_json, write_lines
from s1hpc.store.task import Task


def read_benchmarks(job: Job, task: Task) -> None:
    assert job.eval
    problems = []
    for source in job.eval.sources():
        if source.grader:
            load_grader(source.grader)
        rows = read_problems(source, task.run)[: job.eval.limit]
        print(f"{source.name}: {len(rows)} problems")
        problems += rows
    write_lines(task.folder / "problems.jsonl", problems)


def load_eval_model(job: Job, task: Task, label: str, weights: bool) -> tuple[EvalModel, Chat, TokenFormat]:
    settings = job.eval
    assert settings
    subject = eval_models(job, settings)[label]
    if subject.export:
        folder = task.inputs["train"].folder / subject.export
    else:
        folder = model_folder(subject.model, task.run, weights)
    chat = Chat.load(folder, subject.format, system=settings.system, prompt=settings.prompt)
    return subject, chat, TokenFormat.of(chat, settings.max_answer, settings.context, settings.wait_string)


def check_prompts(job: Job, task: Task, model: str, forced: bool) -> None:
    subject, chat, rules = load_eval_model(job, task, model, weights=False)
    problems = stored_problems(task.inputs["benchmarks"].folder)
    prompt_ids = chat.thinking_ids if forced else chat.plain_ids
    longest = max(problems, key=lambda problem: len(prompt_ids(problem.question)))
    prompt = prompt_ids(longest.question)
    if (room := rules.room(prompt, forced)) < 1:
        raise UserError(
            f"problem {longest.position} of {longest.benchmark} takes {len(prompt):,} of the {rules.context:,} tokens "
            f"in the context of model {model}, which leaves no room to think and answer; lower eval.max_answer "
            f"({rules.max_answer:,}), raise eval.context or remove the problem"
        )
    print(f"the longest prompt has {len(prompt):,} tokens; any budget above {room:,} cuts its thinking there")
    write_json(task.folder / "format.json", chat.format.model_dump())
    if subject.export and task.inputs["tokenize"].done:
        overlap = _overlap(problems, task.inputs["tokenize"].folder / "questions.jsonl")
        for benchmark, positions in overlap.items():
            print(f"warning: {len(positions)} problems of {benchmark} overlap the training set")
        write_json(task.folder / "overlap.json", overlap)


def _overlap(problems: list[Problem], trained_on: Path) -> dict[str, list[int]]:
    protected = Index([problem.stem for problem in problems])
    leaked = {index for row in read_whole_lines(trained_on) for index in protected.matches(row["question"])}
    overlap = defaultdict(list)
    for index in sorted(leaked):
        overlap[problems[index].benchmark].append(problems[index].position)
    return dict(overlap)
