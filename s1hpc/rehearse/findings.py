"""What became of each check, from the ranks' checklists and the way in which their job ended."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from s1hpc.launch.diagnosis import SLURM_CAUSES
from s1hpc.launch.status import StepStatus
from s1hpc.plan.rates import Rate
from s1hpc.rehearse import checklist
from s1hpc.rehearse.checklist import Checklist, ChecklistEntry
from s1hpc.rehearse.plan import LIMIT_MINUTES, Trial
from s1hpc.store.run import Run

CheckVerdict = Literal["passed", "failed", "skipped", "not reached"]

FIXES_FOR_A_HANG = {
    checklist.LINK: "check the network interface, NCCL_SOCKET_IFNAME in the cluster profile's env",
    checklist.STORAGE: "choose a --run on a faster disk",
    checklist.RESUME: "choose a --run on a faster disk",
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    step: str
    check: str
    verdict: CheckVerdict
    detail: str = ""
    """What was measured; for a failure, its cause and the fix."""
    rate: Rate | None = None


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    findings: list[Finding]
    logs: Path | None = None
    """Kept only if a check failed."""
    rates: list[Path] = field(default_factory=list)
    """The files in which later plans find the measured rates."""

    @property
    def passed(self) -> bool:
        return all(finding.verdict in ("passed", "skipped") for finding in self.findings)


def findings_of(trial: Trial, scratch: Run, ending: StepStatus, timed_out: bool) -> list[Finding]:
    """`timed_out`: the rehearsal itself ended the step, as Slurm would have."""
    name = trial.step.name
    entries = Checklist(scratch.results()[name].folder).entries()
    findings = {check: _finding(name, check, entries) for check in trial.checks}
    if ending.state == "done":
        return list(findings.values())

    check = _check_under_way(trial, scratch, entries)
    cause = _cause(check, ending, timed_out)
    failure = Finding(step=name, check=check, verdict="failed", detail=cause)
    if check not in findings:
        return [failure, *findings.values()]
    if findings[check].verdict != "failed":
        findings[check] = failure
    return list(findings.values())


def _finding(step: str, check: str, entries: list[ChecklistEntry]) -> Finding:
    """Failed if it failed on any rank."""
    results = [entry for entry in entries if entry.check == check and entry.state != "begun"]
    failures = [entry for entry in results if entry.state == "failed"]
    if failures:
        hosts = {entry.host for entry in failures}
        detail = failures[0].detail
        if hosts != {entry.host for entry in results}:
            detail = f"on {', '.join(sorted(hosts))}: {detail}"
        return Finding(step=step, check=check, verdict="failed", detail=detail)
    if not results:
        return Finding(step=step, check=check, verdict="not reached")
    last = results[-1]
    verdict: CheckVerdict = "passed" if last.state == "passed" else "skipped"
    return Finding(step=step, check=check, verdict=verdict, detail=last.detail, rate=last.rate)


def _check_under_way(trial: Trial, scratch: Run, entries: list[ChecklistEntry]) -> str:
    """On the first rank to fail, since the others only lost their peer."""
    errors = [attempt for attempt in scratch.attempts(trial.step) if attempt.error]
    rank = 0
    if errors:
        rank = min(errors, key=lambda attempt: attempt.updated).rank
    linked_ranks = {entry.rank for entry in entries if entry.check == checklist.LINK and entry.state == "passed"}
    if rank in linked_ranks:  # From then on the ranks keep step, and the first notes the most.
        rank = 0
    begun = [entry.check for entry in entries if entry.rank == rank]
    if begun:
        return begun[-1]
    if errors:  # The worker looks at the driver before it calls a step.
        return trial.checks[0]
    return checklist.JOB_START


def _cause(check: str, ending: StepStatus, timed_out: bool) -> str:
    if timed_out or ending.cause == SLURM_CAUSES["TIMEOUT"].format(stage=ending.stage):
        fix = FIXES_FOR_A_HANG.get(check, "its log shows where it stopped")
        return f"not finished within the rehearsal's {LIMIT_MINUTES} minutes; {fix}"
    if ending.cause:
        return ending.cause
    return "the job ended without a word; see its log"
