"""What a command has to do, given what is done and what is under way. It writes nothing to the run."""

import shlex
from dataclasses import dataclass, field
from typing import Any

from s1hpc.errors import UserError
from s1hpc.launch import downloads
from s1hpc.launch.queue_state import QueueState, read_queue
from s1hpc.plan.request import Plan
from s1hpc.store.steps import Step, ancestors

GUARDED = {"curate": "curation", "train": "training"}


@dataclass
class PendingWork:
    plan: Plan
    queue: QueueState
    changes: list[tuple[str, Any, Any]]
    afresh: list[Step]
    """Finished steps whose results are to be set aside."""
    done: set[str] = field(default_factory=set)
    under_way: set[str] = field(default_factory=set)
    todo: dict[str, list[int]] = field(default_factory=dict)
    """The shards to start, by step."""
    obsolete: list[str] = field(default_factory=list)
    """Jobs to cancel."""
    download_failures: dict[str, str] = field(default_factory=dict)
    """Why a model's config could not be had, by model."""

    @property
    def steps(self) -> list[Step]:
        return [step for step in self.plan.steps if step.name in self.todo]

    @property
    def unfinished(self) -> list[Step]:
        """The steps of the stages asked for that are to do or under way."""
        return [step for step in self.plan.steps if step.stage in self.plan.stages and step.name not in self.done]

    def state(self, step: Step) -> str:
        return "to do" if step.name in self.todo else "done" if step.name in self.done else "under way"


def pending_work(plan: Plan, by_hand: bool = False) -> PendingWork:
    """Refuses a stage without its input, and the unasked replacement of a curation or training.

    A user's own job ignores the queue, and starts nothing afresh: each of its tasks and restarts comes through here.
    """
    found = QueueState() if by_hand else read_queue(plan.run)
    if not plan.machine:
        plan = plan.with_queued(frozenset(job.key for job in found.jobs if job.can_still_run))
    pending = _decide(plan, found, by_hand)
    unknown = downloads.unknown_models(pending.plan, pending.unfinished)
    if unknown and not by_hand:  # Only now, so that finished work never needs the network.
        failures = downloads.fetch_configs(plan, unknown)
        pending = _decide(plan.with_job(plan.job), found, by_hand)
        pending.download_failures = failures
    return pending


def _decide(plan: Plan, found: QueueState, by_hand: bool) -> PendingWork:
    established = _established(plan, found)
    if "curate" in plan.stages and established.get("curate") not in plan.keys:
        plan = plan.protecting()
    pending = _sort_out(plan, found, afresh=_incomplete(plan, established))
    request = plan.request
    if replaced := [stage for stage, key in established.items() if key not in plan.keys]:
        if not request.redo:
            changed = ", ".join(key for key, _, _ in pending.changes if not key.startswith(("cluster.", "eval.")))
            raise UserError(
                f"this would replace the run's {GUARDED[replaced[0]]}, because {changed or 'an input'} changed; "
                "add --redo, or choose another --run"
            )
        pending.obsolete += [job.id for job in found.jobs if job.id and job.live and job.key not in plan.keys]
    elif request.redo and not (by_hand or pending.todo or pending.under_way or request.settings or request.shorthands):
        # Only where --redo can mean nothing else, so that repeating a command from the history discards nothing.
        named = [step for step in plan.steps if step.stage in GUARDED and step.stage in request.stages]
        pending = _sort_out(plan, found, afresh=named)
    _check_inputs(pending)
    return pending


def _established(plan: Plan, found: QueueState) -> dict[str, str]:
    """The keys of the run's curation and training, where they are finished or under way."""
    results = plan.run.results(plan.earlier_steps)
    return {
        step.stage: step.key
        for step in plan.earlier_steps
        if step.publishes in GUARDED and (found.taken(step) or (step.name in results and results[step.name].done))
    }


def _incomplete(plan: Plan, established: dict[str, str]) -> list[Step]:
    """A curation or training that was finished, but lacks a file that is wanted now. It must not be written over."""
    results = plan.run.results(plan.steps)
    incomplete = []
    for step in plan.steps:
        result = results.get(step.name)
        if step.publishes not in GUARDED or result is None or result.done or not result.was_finished:
            continue
        if established.get(step.stage) == step.key and not plan.request.redo:
            lacking = next(name for name in step.outputs if not (result.folder / name).exists())
            raise UserError(
                f"the run's {GUARDED[step.stage]} is finished, and did not keep {lacking.partition('/')[0]}; "
                f"to do it again, give {step.stage} with --redo, or choose another --run"
            )
        if step.stage in plan.stages:
            incomplete.append(step)
    return incomplete


def _sort_out(plan: Plan, found: QueueState, afresh: list[Step]) -> PendingWork:
    pending = PendingWork(plan, found, plan.changes(), afresh)
    results = plan.run.results(step for step in plan.steps if step not in afresh)
    for step in plan.steps:
        missing = results[step.name].missing if step.name in results else list(range(step.shards))
        overtaken = _overtaken(pending, step)
        taken = set() if overtaken else found.taken(step)
        pending.obsolete += [
            job.id for job in found.of(step) if job.id and job.live and (overtaken or not job.can_still_run)
        ]
        if not missing:
            pending.done.add(step.name)
        elif taken:
            pending.under_way.add(step.name)
        if step.stage in plan.stages and (shards := [shard for shard in missing if shard not in taken]):
            pending.todo[step.name] = shards
    return pending


def _overtaken(pending: PendingWork, step: Step) -> bool:
    """Whether the step's queued jobs have to make way for new ones."""
    if ancestors(pending.plan.steps, [step.name]) & pending.todo.keys():
        return True  # They wait for their parents' old jobs, and not for the ones that take their place.
    earlier = next((each for each in pending.plan.earlier_steps if each.key == step.key), step)
    asks_otherwise = earlier.allocation != step.allocation or any(
        key.startswith("cluster.") for key, *_ in pending.changes
    )
    waiting = all(job.state == "PENDING" for job in pending.queue.of(step) if job.live)
    return step.stage in pending.plan.stages and (earlier.shards != step.shards or (asks_otherwise and waiting))


def _check_inputs(pending: PendingWork) -> None:
    plan = pending.plan
    lacking = ancestors(plan.steps, pending.todo) - pending.done - pending.under_way - pending.todo.keys()
    if stages := " ".join(dict.fromkeys(step.stage for step in plan.steps if step.name in lacking)):
        named = {"job": plan.request.job, "cluster": plan.request.cluster, "run": plan.request.run}
        options = "".join(f" --{name} {shlex.quote(str(value))}" for name, value in named.items() if value)
        overrides = " with the same settings" if plan.request.settings or plan.request.shorthands else ""
        raise UserError(
            f"{' '.join(plan.stages)} needs {stages}, which is neither done nor queued under these settings; "
            f"first do `s1hpc {'run' if plan.machine else 'submit'} {stages}{options}`{overrides}"
        )
