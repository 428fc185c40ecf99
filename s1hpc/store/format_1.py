"""How the records of format 1 are read. `plan/migration.py` carries such a run over once it is given new work."""

from typing import Any

from s1hpc.store.steps import Role

ROLES = {
    "s1hpc.curate.filtering:filter_pool": Role.FILTER,
    "s1hpc.curate.filtering:dedupe": Role.DEDUPE,
    "s1hpc.curate.teaching:teach": Role.TEACH,
    "s1hpc.curate.difficulty:solve": Role.SOLVE,
    "s1hpc.curate.difficulty:judge_attempts": Role.JUDGE,
    "s1hpc.curate.selecting:select": Role.SELECT,
    "s1hpc.train.samples:tokenize": Role.TOKENIZE,
    "s1hpc.train.steps:train": Role.TRAIN,
    "s1hpc.evaluate.checks:read_benchmarks": Role.BENCHMARKS,
    "s1hpc.evaluate.checks:check_prompts": Role.PROMPTS,
    "s1hpc.evaluate.decode:decode": Role.DECODE,
    "s1hpc.evaluate.grade:grade": Role.GRADE,
    "s1hpc.report.steps:write_report": Role.REPORT,
}
"""Format 1 knew a step by its function."""


def upgrade_step(record: dict[str, Any]) -> dict[str, Any]:
    if "role" in record:
        return record
    added = {"role": ROLES[record["function"]], "version": 1, "input_files": []}
    return {name: value for name, value in record.items() if name != "sources"} | added
