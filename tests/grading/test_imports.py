"""The modules beside a user's grader: they can be imported, and are part of the key."""

import hashlib
import sys

import pytest

from s1hpc.data.rows import Problem
from s1hpc.grading.custom import load_grader
from s1hpc.plan.history import History
from s1hpc.plan.inputs import read_input
from s1hpc.plan.steps import plan_steps
from s1hpc.settings.cluster import Cluster
from s1hpc.settings.job import Job

# How the grader gets `OK`, the file that defines it, and the files between them.
LAYOUTS = {
    "module": ("from rules import OK", "rules.py", {}),
    "through another": ("from rules import OK", "deep.py", {"rules.py": "import rules\nfrom deep import *"}),
    "package": ("from kit import OK", "kit/rules.py", {"kit/__init__.py": "from .rules import OK"}),
    "folder": ("from kit import rules; OK = rules.OK", "kit/rules.py", {}),
    "parent": ("from kit.inner.a import OK", "kit/b.py", {"kit/inner/a.py": "from .. import b\nOK = b.OK"}),
    "by name": ("import importlib; OK = importlib.import_module('rules').OK", "rules.py", {}),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return f"{folder}/mine.py:grade"


def steps(grader, recorded=()):
    source = {"hub": "some/rows", "grader": grader}
    sections = [{"eval": {"benchmarks": [source]}}, {"curate": {"pool": [source], "solvers": "some/solver"}}]
    jobs = [Job.model_validate({"model": "some/model", **section}) for section in sections]
    return {step.name: step for job in jobs for step in plan_steps(job, Cluster(), History(steps=recorded))}


def verdict(grade):
    return grade(Problem("mine", 0, "id", "Which?", "1"), "1", "1")


@pytest.mark.parametrize("template", ["{}\ndef grade(response): return OK", "def grade(response): {}; return OK"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_editing_an_imported_module_regrades(tmp_path, layout, template):
    statement, module, between = LAYOUTS[layout]
    grader = write(tmp_path, {"mine.py": template.format(statement), module: "OK = 1 == 1", **between})
    before, path = steps(grader), list(sys.path)
    grade = load_grader(grader)
    assert [verdict(grade), verdict(grade)] == ["correct", "correct"]
    write(tmp_path, {module: "OK = 1 == 2"})
    assert verdict(load_grader(grader)) == "wrong"
    changed = {name for name, step in steps(grader).items() if step.key != before[name].key}
    assert changed == {"grade", "judge1", "select", "report"}
    assert sys.path == path


def test_two_graders_keep_their_own_modules_of_one_name(tmp_path):
    code = "def grade(response):\n    import rules\n    return rules.OK"
    graders = [
        load_grader(write(tmp_path / ok, {"mine.py": code, "rules.py": f"OK = {ok}"})) for ok in ("True", "False")
    ]
    assert [verdict(grade) for grade in graders * 2] == ["correct", "wrong"] * 2


def test_a_module_is_run_once(tmp_path):
    code = "def grade(response):\n    import rules\n    rules.calls += 1\n    return rules.calls == 2"
    grade = load_grader(write(tmp_path, {"mine.py": code, "rules.py": "calls = 0"}))
    assert [verdict(grade), verdict(grade)] == ["wrong", "correct"]


def test_a_linked_package_counts(tmp_path):
    grader = write(tmp_path / "job", {"mine.py": "from kit.rules import grade"})
    write(tmp_path, {"elsewhere/rules.py": "def grade(response): return True"})
    (tmp_path / "job/kit").symlink_to(tmp_path / "elsewhere")
    before = steps(grader)["grade"].key
    assert verdict(load_grader(grader)) == "correct"
    write(tmp_path, {"elsewhere/rules.py": "def grade(response): return False"})
    assert steps(grader)["grade"].key != before


def test_a_grader_that_imports_nothing_of_the_users_goes_by_its_own_bytes(tmp_path):
    code = "import re, numpy\nfrom s1hpc.errors import UserError\nfrom os.path import *"
    write(tmp_path, {"mine.py": code, "unused.py": "", "numpy/notes.txt": "", "s1hpc/errors.py": ""})
    assert read_input(tmp_path / "mine.py", "file").fingerprints == {
        ".": hashlib.sha256(code.encode()).hexdigest()[:16]
    }


def test_planning_runs_no_code_and_outlives_the_files(tmp_path):
    code = f"import rules, broken\nopen('{tmp_path}/ran', 'w')"
    grader = write(tmp_path / "job", {"mine.py": code, "rules.py": code, "broken.py": "def ("})
    before = steps(grader)["grade"]
    assert not (tmp_path / "ran").exists()
    (tmp_path / "job").rename(tmp_path / "moved")
    assert steps(grader, recorded=[before])["grade"].key == before.key
    assert steps(f"{tmp_path}/moved/mine.py:grade")["grade"].key == before.key
