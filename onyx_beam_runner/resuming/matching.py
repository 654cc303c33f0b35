"""Finding each stage's saved work, and saying why some must be done again."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256

from onyx_beam_runner.files.kept_shards import NEVER_INTACT, are_intact
from onyx_beam_runner.fingerprints.file_changes import FileChanges
from onyx_beam_runner.fingerprints.file_records import FilesRead
from onyx_beam_runner.fingerprints.fingerprint import Fingerprint, what_changed
from onyx_beam_runner.fingerprints.looked_up import LookedUp
from onyx_beam_runner.fingerprints.stages import JobFingerprints
from onyx_beam_runner.fingerprints.trees import Trees
from onyx_beam_runner.model.properties import UNSAVED
from onyx_beam_runner.resuming.results import renamed
from onyx_ir.collection import Collector
from onyx_ir.explain import printable
from onyx_ir.plan import Plan, Stage
from onyx_runtime.checkpoints.entries import Entry, as_text


def stage_entries(
    plan: Plan,
    job: JobFingerprints,
    earlier: Sequence[Entry],
    changes: FileChanges,
    looked_up: LookedUp,
    trees: Trees,
) -> tuple[dict[int, Entry], list[str]]:
    """An entry for each stage that is saved, with its reusable tasks; and warnings for the user."""
    keys, warnings = _keys(plan, job.stages), []
    by_key = {entry["key"]: entry for entry in earlier}
    unmatched = [entry for entry in earlier if entry["key"] not in keys.values()]
    entries: dict[int, Entry] = {}
    records = {number: files_read(by_key.get(key)) for number, key in keys.items()}
    outdated: set[int] = set()  # The stages whose files have changed.
    for stage in filter(_is_saved, plan.stages):
        fingerprint, name = job.stages[stage.id], printable(stage.name)
        if fingerprint.doubt:
            warnings.append(f"'{name}' and what follows it are not saved: {fingerprint.doubt}.")
        if stage.id not in keys:
            continue
        entry = entries[stage.id] = _new_entry(stage, keys[stage.id], fingerprint)
        if found := by_key.get(keys[stage.id]):
            before = list(_before(stage, plan))
            upstream = (one for number in before for one in records.get(number, ()))
            lookups = {k: v for r in records[stage.id] for k, v in r.get("looked_up", {}).items()}
            reason = (
                changes.affecting_all(records[stage.id], upstream)
                or looked_up.first_changed(lookups)
                or trees.first_changed(job.trees.get(stage.id, ()) if records[stage.id] else ())
                or ""
            )
            if reason or changes.first_changed(records[stage.id]):
                outdated.add(stage.id)
            # Equal input proves nothing then: it may name files that are about to be rewritten.
            if not reason and records[stage.id] and outdated.intersection(before):
                reason = "an input of a step before it changed"
            tasks, reason = ([], reason) if reason else _reusable_tasks(stage, found, changes)
            if any(task["result"] for task in tasks):
                entry |= {"tasks": tasks, "sizes": found["sizes"], "splits": found["splits"]}
        else:
            reason = _reason_for_no_match(entry, fingerprint, unmatched)
        if reason:
            warnings.append(f"Saved work of '{name}' is done again: {printable(reason)}.")
    return entries, warnings


def files_read(entry: Entry | None) -> list[FilesRead]:
    results = [task["result"] for task in entry["tasks"]] if entry else []
    return [result["engine"]["files_read"] for result in results if result]


def _before(stage: Stage, plan: Plan) -> Iterator[int]:
    """The stages whose output reaches this one, directly or not."""
    wanted = {plan.channels[one.channel].producer for one in stage.inputs}
    for earlier in reversed(plan.stages[: stage.id]):
        if earlier.id in wanted:
            wanted.update(plan.channels[one.channel].producer for one in earlier.inputs)
            yield earlier.id


def _is_saved(stage: Stage) -> bool:
    """A collector's values may be any objects, so they are not stored."""
    return not any(UNSAVED in v or isinstance(v.operator, Collector) for v in stage.vertices)


def _keys(plan: Plan, fingerprints: Mapping[int, Fingerprint]) -> dict[int, str]:
    """A digest of each stage and all before it, unless one of those is in doubt."""
    keys: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for stage in plan.stages:
        unused = stage.standby_inputs
        channels = [
            plan.channels[one.channel] for n, one in enumerate(stage.inputs) if n not in unused
        ]
        if fingerprints[stage.id].doubt or any(c.producer not in keys for c in channels):
            continue
        inputs = [
            f"{keys[c.producer]}:{plan.stages[c.producer].outputs.index(c.id)}" for c in channels
        ]
        text = " ".join([fingerprints[stage.id].digest, *inputs])
        seen[text] += 1  # Two stages may be alike, and yet draw different random numbers.
        keys[stage.id] = sha256(f"{text} {seen[text]}".encode()).hexdigest()
    return keys


def _new_entry(stage: Stage, key: str, fingerprint: Fingerprint) -> Entry:
    return {
        "key": key,
        "digest": fingerprint.digest,
        "parts": dict(fingerprint.parts),
        "steps": [vertex.name for vertex in stage.vertices],
        "splits": list(map(as_text, stage.splits)),
        "sizes": [],
        "tasks": [],
    }


def _reusable_tasks(stage: Stage, entry: Entry, changes: FileChanges) -> tuple[list[Entry], str]:
    """Its tasks, without the results whose files have changed; and the first such change."""
    tasks, first_reason = [], ""
    for task in entry["tasks"]:
        if result := task["result"]:
            engine = result["engine"]
            reason = changes.first_changed([engine["files_read"]])
            if not reason and NEVER_INTACT in engine["files_kept"]:
                reason = "an element on its way to a sink could not be saved"
            if not reason and not are_intact(engine["files_kept"]):
                reason = "a shard that it wrote is missing or damaged"
            first_reason = first_reason or reason or ""
            result = None if reason else result | {"engine": renamed(engine, entry["steps"], stage)}
        tasks.append(task | {"result": result})
    return tasks, first_reason


def _reason_for_no_match(entry: Entry, fingerprint: Fingerprint, unmatched: list[Entry]) -> str:
    """What differs from the most similar saved stage. Empty if none with results is similar."""

    def likeness(other: Entry) -> tuple[bool, int, int]:
        shared_parts = set(entry["parts"].values()) & set(other["parts"].values())
        shared_steps = set(entry["steps"]) & set(other["steps"])
        return other["digest"] == entry["digest"], len(shared_steps), len(shared_parts)

    if not (closest := max(unmatched, key=likeness, default=None)):
        return ""
    unmatched.remove(closest)
    if not any(task["result"] for task in closest["tasks"]):
        return ""
    if closest["digest"] == entry["digest"]:
        return "a step before it changed"
    return what_changed(closest["parts"], fingerprint)
