"""The recipe of docs/architecture.md, followed on a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from commands import ROOT
from s1hpc.store.files import read_json
from support import write_rows

ENGINE = '''
from tokenizers import Tokenizer

from s1hpc.engines.base import Output


class SevenEngine:
    """It writes 7, whatever it is asked."""

    dtype = "integer"
    parallelism = "none"

    def __init__(self, folder, *, device, dtype, context, vocabulary, arguments):
        self.seven = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("7")
        self.decoded = self.prefilled = 0
        self.open = {}

    def add(self, request):
        self.open[request.id] = request

    def abort(self, request_id):
        del self.open[request_id]

    def step(self):
        requests, self.open = self.open.values(), {}
        self.decoded += sum(request.max_tokens for request in requests)
        return [Output(request.id, [self.seven] * request.max_tokens, "length") for request in requests]

    def close(self):
        pass
'''
ROW = """
    "seven": EngineSpec(engine_class="s1hpc.engines.seven:SevenEngine", library="tokenizers", if_missing="get it"),"""


def insert(path, text, after):
    source = path.read_text()
    assert source.count(after) == 1
    path.write_text(source.replace(after, after + text))


@pytest.mark.slow
def test_a_new_engine_evaluates_a_job(tmp_path, tiny_model):
    package = tmp_path / "checkout/s1hpc"
    shutil.copytree(ROOT / "s1hpc", package)
    (package / "engines/seven.py").write_text(ENGINE)
    insert(package / "engines/registry.py", ROW, after="\nENGINES = {")
    insert(package / "settings/evaluate.py", ', "seven"', after='EngineName = Literal["auto"')

    def s1hpc(*arguments):
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        command = [sys.executable, "-m", "s1hpc", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    problems = [{"question": "What is 3+4?", "answer": "7"}, {"question": "What is 4+4?", "answer": "8"}]
    benchmark = write_rows(tmp_path / "sums.jsonl", problems)
    section = {"benchmarks": benchmark, "engine": "seven", "caps": [3], "max_answer": 1}
    (tmp_path / "job.yaml").write_text(json.dumps({"model": str(tiny_model), "eval": section}))
    s1hpc("run", "eval", "--job", "job.yaml", "--run", "./run")

    rows = [json.loads(line) for line in s1hpc("export", "./run").splitlines()]
    assert [(row["thinking"], row["verdict"]) for row in rows] == [("777", "correct"), ("777", "wrong")]
    [path] = tmp_path.glob("run/results/eval-*/*/engine.json")
    record = read_json(path)
    assert (record["engine"], record["version"], record["dtype"]) == ("seven", version("tokenizers"), "integer")
