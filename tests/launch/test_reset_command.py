import shlex
from pathlib import Path

from commands import curation, refusal, s1hpc, steps


def test_reset_deletes_nothing_and_its_next_command_does_the_steps_again(here, tiny_model):
    s1hpc("run", "curate", "--job", curation(tiny_model, shards=1), "--run", "my run")
    files = len(list(Path("my run/results").glob("*/*.jsonl")))

    set_aside, to_do, next_command = s1hpc("reset", "my run", "dedupe").stdout.splitlines()
    assert set_aside == "Set aside the result of dedupe. Nothing was deleted: its files are still in 'my run/results'"
    assert to_do == "To do again: dedupe, select, report"
    assert next_command == "Next: s1hpc run curate report --run 'my run'"
    assert len(list(Path("my run/results").glob("*/*.jsonl"))) == files > 0
    assert [name for name, step in steps("my run").items() if step["state"] == "done"] == ["filter"]
    assert "no result to set aside" in refusal("reset", "my run", "dedupe")

    s1hpc(*shlex.split(next_command)[2:])
    assert {step["state"] for step in steps("my run").values()} == {"done"}
