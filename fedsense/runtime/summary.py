"""The content of summary.json."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from common.arrays import digest
from common.lineage import Lineage
from common.method import Method
from common.names import distinct_names
from common.scoring import CONFUSION
from common.settings import Settings
from fedsense.aggregation.private.budget import privacy_summary
from fedsense.runtime.scorecard import Scored
from fedsense.store.checkpoint import Checkpoint, class_counts
from fedsense.store.run_folder import RunFolder, Summary

SUMMARY_VERSION = 1
COSTS = ("bytes_up", "bytes_down", "device_cpu_seconds")
PROTOCOL_SCORES = ("accuracy", "worst_client_accuracy", "hungarian_accuracy", "nmi", "ari")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("fedsense", "flwr", "numpy", "torch"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def progress_summary(status: str, settings: Settings, state: Checkpoint | None, folder: RunFolder) -> Summary:
    """Return what can be said of a run at any time. Scores come only with `final_summary`."""
    history = state.history if state else []
    entries = [entry for record in history for entry in (record, record.get("evaluation")) if entry]
    summary: Summary = {
        "format_version": SUMMARY_VERSION,
        "status": status,
        "strategy": settings.strategy,
        "preset": settings.preset,
        "dataset": settings.dataset,
        "seed": settings.seed,
        "rounds": len(history),
        "accuracy": None,
        "device_accuracy": {},
        "privacy": privacy_summary(settings, folder.privacy, state.inherited if state else Lineage()),
        **{cost: round(sum(entry[cost] for entry in entries), 3) for cost in COSTS},
        "seconds": round(sum(record["seconds"] for record in history), 3),
        "versions": _versions(),
    }
    if state is None:
        return summary
    missed: dict[str, list[int]] = {}
    for record in history:
        for device in record["absent"] | record.get("evaluation", {}).get("absent", {}):
            missed.setdefault(device, []).append(record["round"])
    counts = class_counts(state)
    profiles = [state.profiles[device] for device in counts]
    held_out = next((p.held_out for p in profiles if p.test_count or p.is_sealed), None)
    lineage, tested = state.lineage, distinct_names(name for p in profiles for name in p.test_wearers)
    are_new = False if held_out == "later" else lineage.are_new(tested)
    if held_out == "people" and not state.is_continued:  # even if a private device does not name them
        are_new = True
    elif held_out == "people" and not are_new:
        held_out = "samples"
    is_dealt_out = settings.dataset != "recordings" and any(p.simulated_nodes for p in profiles)
    return (
        summary
        | {
            "data_digest": digest(sorted({profile.data_digest for profile in profiles})),
            "split_digest": digest([profile.split_digest for profile in profiles]),
            "missed_rounds": missed,
            "participant_count": sum(p.participant_count for p in profiles),
            "site_count": sum(p.is_site for p in profiles),
            **state.sums,
            "warnings": state.warnings,
            "sent": state.sent,
            "is_simulated": any(p.simulated_nodes for p in profiles),
            "suspect_devices": {device: cause for device, cause in state.verdicts.items() if cause},
            "scored_on": "validation" if settings.evaluate_on == "validation" else held_out,
            "wearers_are_new": are_new,
            "init_model_knew": state.inherited.known_among(tested),
            "is_continued": state.is_continued,
            "contributors": list(lineage.devices),
            "partition": settings.partition if is_dealt_out else None,
            "samples": state.federation.layout.kind,
            "classes": list(state.federation.layout.classes),
            "devices": {
                p.device: {
                    "train": p.train_count,
                    "held_out": p.test_count,
                    "class_counts": counts[p.device].tolist(),
                }
                for p in profiles
            },
        }
        | (
            {"devices": {p.device: {} for p in profiles}, "data_digest": None, "split_digest": None}
            if any(p.is_sealed for p in profiles)
            else {}
        )
    )


def final_summary(
    method: Method, state: Checkpoint, last: Scored, outputs: int, folder: RunFolder
) -> Summary:
    """Return a finished run's summary, scored by the method's protocol."""
    summary = progress_summary("finished", state.settings, state, folder)
    evaluations = [record.get("evaluation", {}) for record in state.history[-method.scored_rounds :]]
    evaluations = [evaluation for evaluation in evaluations if "accuracy" in evaluation]
    for name in PROTOCOL_SCORES:
        if values := [e[name] for e in evaluations if e.get(name) is not None]:
            summary[name] = sum(values) / len(values)
    if CONFUSION in last.state:
        confusion = last.state[CONFUSION][:, :outputs]
        summary |= {
            "final_accuracy": last.record["accuracy"],
            "recall": last.record["recall"],
            "evaluated": last.record["evaluated"],
            "confusion": confusion.tolist(),
            "too_little": last.record.get("too_little"),
            **last.by_device,
        }
        if not str(summary["partition"]).endswith("dirichlet"):
            summary.pop("own_mix_accuracy", None)
    summary["device_accuracy"] = last.by_device.get("device_accuracy", {})
    if not method.supervised:
        summary |= {"cluster_count": outputs, "stability": state.history[-1].get("stability")}
    summary |= method.describe(last.state)
    protocol = f"mean of the last {len(evaluations)} evaluations" if evaluations[1:] else "last evaluation"
    protocol = "by time" if "seconds_scored" in summary else protocol
    if not method.supervised:
        protocol = f"majority vote over {summary['cluster_count']} clusters"
    return summary | {
        "supervised": method.supervised,
        "personalised": method.is_personalised,
        "protocol": protocol,
    }
