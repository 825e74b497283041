"""A run's summary in words, for the console and the report. A summary of format 1 lacks some keys."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from common.names import listing
from fedsense.store.run_folder import Summary

SCORED_ON = {
    "people": "new people",
    "later": "the same wearers' later recordings",
    "validation": "validation data",
    "samples": "the test set",
}
METHOD_NAMES = {"fedrepa": "FedREPA", "feduhd": "FedUHD"}
POOR_BELOW = 0.6
MUCH_UNKNOWN = 0.15
FAR_BELOW_THE_REST = 0.2
LEAST_JUDGED = 15  # held-out samples of a device or an activity


def counted(count: int, noun: str) -> str:
    """Return '1 device' or '3 devices'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded_up(value: float) -> str:
    return f"{math.ceil(100 * value) / 100:g}"


def title_of(summary: Summary) -> str:
    privacy = summary.get("privacy", {})
    guards = ["secure sums"] * bool(privacy.get("secure_sum")) + ["noise"] * bool(privacy.get("unit"))
    how = f"with {' and '.join(guards)}" if guards else "without privacy protection"
    return f"{summary['strategy']} ({summary['preset']}) on {summary['dataset']}, {how}"


def sites_line(summary: Summary) -> str:
    """Return '3 sites, 33 participants; 87% on new participants.', or nothing for a run without sites."""
    sites = summary.get("site_count")
    if not sites:
        return ""
    others = len(summary["devices"]) - sites
    parts = [counted(sites, "site"), *[counted(others, "other device")] * bool(others)]
    text = ", ".join([*parts, counted(summary["participant_count"], "participant")])
    accuracy = headline(summary)
    return f"{text}." if accuracy is None else f"{text}; {accuracy:.0%} on {scored_on(summary)}."


def scored_on(summary: Summary) -> str:
    """Return whose samples the scores rest on, and whether those people are new to the model."""
    side, are_new = summary.get("scored_on") or "", summary.get("wearers_are_new")
    if (known := summary.get("init_model_knew")) and side != "later":
        return f"people who are not all new, since init-model had learnt from {listing(known, 3)}"
    if side == "people" and are_new is None and "wearers_are_new" in summary:
        return "people who may not be new to init-model"
    if side == "people" and summary.get("site_count"):
        return "new participants"
    if side in ("people", "later") or "wearers_are_new" not in summary or summary["samples"] == "images":
        return SCORED_ON.get(side, "held-out samples")
    whom = {True: "new people", False: "the same wearers", None: "people who may not be new"}[are_new]
    return f"{SCORED_ON.get(side, 'held-out samples')} of {whom}"


def headline(summary: Summary) -> float | None:
    """Return the accuracy that a user of the saved model gets, if that is known."""
    key = "final_accuracy" if summary.get("supervised") else "named_accuracy"
    return None if summary.get("too_little") else summary.get(key)


def device_scores(summary: Summary) -> dict[str, float]:
    """Return the accuracies of the devices that hold out enough to be judged by."""
    sizes = summary.get("device_evaluated", {})
    return {
        d: own
        for d, own in summary.get("device_accuracy", {}).items()
        if sizes.get(d, LEAST_JUDGED) >= LEAST_JUDGED
    }


def weak_devices(summary: Summary) -> list[str]:
    """Return the devices that score far below the whole, the worst first."""
    scores, whole = device_scores(summary), headline(summary) or 0
    return sorted(
        (d for d, own in scores.items() if own < whole - FAR_BELOW_THE_REST), key=scores.__getitem__
    )


def _is_flattered(summary: Summary) -> bool:
    return summary.get("scored_on") == "later"


def _accuracy(summary: Summary) -> str:
    if summary["status"] != "finished":
        return "not final"
    if summary["accuracy"] is None and (own := summary.get("device_accuracy")):
        return "as the devices scored themselves: " + listing(
            f"{d} about {each:.0%}" for d, each in own.items()
        )
    if summary["accuracy"] is None:
        return "not measured: no held-out labels"
    if cause := summary.get("too_little"):
        return f"not shown: {cause}"
    if (accuracy := headline(summary)) is None:
        cause = "were named after the run" if summary.get("is_renamed") else "have no names"
        return f"not measured: the clusters {cause}"
    how = "" if summary["supervised"] else " by cluster names"
    size, lower = (
        counted(summary["evaluated"], "sample"),
        "; new wearers will score lower" * _is_flattered(summary),
    )
    if seconds := summary.get("seconds_scored"):
        how, size = f" of the time{how}", f"{seconds / 60:,.1f} minutes"
        size += f", in {summary['folds']} folds" if summary.get("folds", 0) > 1 else ""
    return f"{accuracy:.1%}{how}, on {scored_on(summary)} ({size}){lower}"


def _scores(summary: Summary) -> dict[str, str]:
    figures = {}
    if not summary["supervised"]:
        figures["Majority vote"] = (
            f"{summary['accuracy']:.1%} (the paper's measure, over "
            f"{counted(summary['cluster_count'], 'cluster')})"
        )
        figures["Clustering"] = (
            f"Hungarian {summary['hungarian_accuracy']:.1%}, NMI {summary['nmi']:.3f}, ARI "
            f"{summary['ari']:.3f}"
        )
    elif summary["protocol"].startswith("mean"):
        figures["Last rounds"] = f"{summary['accuracy']:.1%} ({summary['protocol']})"
    if summary["supervised"] and "window_accuracy" in summary:
        figures["Clean windows"] = (
            f"{summary['window_accuracy']:.1%} ({counted(summary['evaluated'], 'sample')})"
        )
    scores = device_scores(summary)
    spread = summary.get("accuracy_counts", {})
    if sum(spread.values()) > 1 and (summary.get("site_count") or not scores):
        worst = "Worst person" if summary["dataset"] == "recordings" else "Worst device"
        figures[worst] = f"{min(map(int, spread))}%, of {sum(spread.values()):,} with enough to judge by"
    elif len(scores) > 1:
        worst = min(scores, key=scores.__getitem__)
        size = summary.get("device_evaluated", {}).get(worst)
        figures["Worst device"] = (
            f"{worst}: {scores[worst]:.1%}"
            + f" ({counted(size, 'sample')})" * ("seconds_scored" not in summary)
            if size
            else f"{worst}: about {scores[worst]:.0%}"
        )
        if few := len(summary["device_accuracy"]) - len(scores):
            figures["Worst device"] += f", leaving out {few:,} with under {LEAST_JUDGED} samples"
    is_dealt_out = summary.get("partition", summary["dataset"] != "recordings")
    if is_dealt_out and "worst_client_accuracy" in summary:
        figures["Worst label mix"] = (
            f"{summary['worst_client_accuracy']:.1%}{'' if summary['supervised'] else ' by majority vote'} "
            "(the test set, weighted as one client's labels)"
        )
    if summary.get("personalised") and "own_mix_accuracy" in summary:
        figures["Own label mix"] = (
            f"{summary['own_mix_accuracy']:.1%} (each client's model, weighted as its labels)"
        )
    return figures


def _comparison(score: Summary) -> str:
    time = f"the same {score['seconds'] / 60:,.1f} minutes" + ", which it had learnt from" * bool(
        score["was_learnt"]
    )
    return f"{score['earlier']:.1%}, against {score['now']:.1%} now, on {time}"


def privacy_line(summary: Summary) -> str:
    """Return how a run was protected, and what it spent; nothing for a plain one."""
    privacy = summary.get("privacy", {})
    parts = ["secure sums"] * bool(privacy.get("secure_sum"))
    smallest = summary.get("groups", {}).get("smallest_total")
    parts = [f"secure sums of at least {smallest} participants"] if smallest else parts
    if privacy.get("unit"):
        epsilon = rounded_up(privacy["epsilon"])
        parts.append(f"epsilon {epsilon} at delta {privacy['delta']:g} for each {privacy['unit']}")
        if privacy.get("began_without_noise"):
            parts.append("that does not cover init-model, which was trained without such noise")
        elif summary.get("is_continued"):
            parts.append(
                "that includes what init-model has spent"
                if "participant_count" in summary
                else "that is beside what init-model has spent"
            )
        parts.append("scores are noisy, and tend to be low")
    return "; ".join(parts)


def headline_figures(summary: Summary) -> dict[str, str]:
    """Return what a reader should see first of a run."""
    figures = {"Accuracy": _accuracy(summary)}
    if summary["accuracy"] is not None and not summary.get("too_little"):
        figures |= _scores(summary)
    if "init_model_score" in summary:
        figures["Init-model"] = _comparison(summary["init_model_score"])
    if suspects := summary.get("suspect_devices"):
        figures["Suspect devices"] = listing(suspects)
    if sizes := [cluster["size"] for cluster in summary.get("clusters", []) if cluster["size"]]:
        figures["Clusters"] = f"{len(sizes)} in use, of {min(sizes):,} to {max(sizes):,} samples"
    if summary.get("stability") is not None:
        figures["Stability"] = f"{summary['stability']:.4f} (the clusters' cosine with the round before)"
    if privacy := privacy_line(summary):
        figures["Privacy"] = privacy
    figures["Traffic"] = f"{summary['bytes_up'] / 1e6:.2f} MB up, {summary['bytes_down'] / 1e6:.2f} MB down"
    if "installed_on" in summary:
        figures["Model is on"] = listing(summary["installed_on"]) or "no device"
    if missed := summary.get("missed_rounds"):
        figures["Missed rounds"] = listing(f"{device} ({len(rounds)})" for device, rounds in missed.items())
    return figures


def opening(
    summary: Summary,
    named_model: Path | None = None,
    names: Sequence[str | None] = (),
    *,
    has_classifier: bool = False,
) -> str:
    """Return what was trained, how good it is and for whom, where it is weakest, and the next step."""
    method = METHOD_NAMES.get(summary["strategy"], f"The method {summary['strategy']}")
    rounds = counted(summary["rounds"], "round")
    if summary["status"] == "failed":
        return f"{method} stopped after {rounds}, and there is no new model. {summary['error']}"
    if summary["status"] != "finished":
        return (
            f"{method} has trained for {rounds}, and there is no model yet. Unless it is still running, "
            "give its command again, with resume=true and this folder as output-dir."
        )
    trainers = sum(bool(device.get("train", True)) for device in summary["devices"].values())
    if summary["supervised"]:
        learnt = f"learnt to tell {len(summary['classes'])} classes apart"
    else:
        learnt = f"found {counted(summary['cluster_count'], 'cluster')}"
    trained = f"{method} {learnt} on {counted(trainers, 'device')}."
    if summary.get("site_count"):
        trained = f"{sites_line(summary)} {method} {learnt}."
    ending = _after_naming(named_model, names) if named_model else next_step(summary)
    if has_classifier:
        ending = f"Its clusters have been named since. Next, use {named_model}, a classifier of those labels."
    return " ".join(filter(None, [trained, _verdict(summary), _worst_activity(summary), ending]))


def _worst_activity(summary: Summary) -> str:
    """Say which class is found least, and what it is taken for."""
    recalls = summary.get("recall" if summary["supervised"] else "named_recall")
    if not recalls or summary.get("too_little") or "confusion" not in summary:
        return ""
    classes, confusion = summary["classes"], summary["confusion"]
    judged = [row for row, counts in enumerate(confusion) if sum(counts) >= LEAST_JUDGED]
    answers = classes if summary["supervised"] else [each["name"] for each in summary["clusters"]]
    if seconds := summary.get("confusion_seconds"):
        confusion, answers = seconds, [*classes, "unknown"]
        recalls = [row[at] / (sum(row) or 1) for at, row in enumerate(seconds)]
    if len(judged) < 2 or recalls[worst := min(judged, key=recalls.__getitem__)] == 1:
        return ""
    mistakes: Counter[str] = Counter()
    for answer, count in zip(answers, confusion[worst], strict=False):
        mistakes[answer] += count * (answer not in (None, classes[worst]))
    ((other, count),) = mistakes.most_common(1)
    taken = f" and otherwise mostly takes for {other}" if count else ""
    return f"It does worst on {classes[worst]}, which it finds {recalls[worst]:.0%} of the time{taken}."


def _after_naming(named_model: Path, names: Sequence[str | None]) -> str:
    named, use = sum(map(bool, names)), f"use this run's folder or {named_model} with `fedsense predict`"
    if named == len(names):
        return f"All its clusters have been named since: next, {use}."
    return f"Since then, {named} of its {len(names)} clusters have names: next, name the rest, or {use}."


def _verdict(summary: Summary) -> str:
    if summary["accuracy"] is None and summary.get("device_accuracy"):
        return "Too few devices had held-out labels for a secure sum, so each scored itself."
    if summary["accuracy"] is None:
        return "It was not scored, since no held-out sample has a label."
    if cause := summary.get("too_little"):
        return f"No accuracy is shown: {cause.partition(':')[0]}."
    holders, whom = summary.get("device_accuracy", {}), scored_on(summary)
    if summary.get("scored_on") == "people" and len(holders) == 1 and not summary.get("partition"):
        whom = f"one new person, {listing(holders)}, which says little of others"
    if (accuracy := headline(summary)) is None:
        return (
            f"Scored on {whom}, the best names for them would be right {summary['accuracy']:.1%} of the time."
        )
    subject = "each client's own model is" if summary.get("personalised") else "the saved model is"
    subject = subject if summary["supervised"] else "its clusters' names are"
    subject = "it is" if summary.get("folds") else subject  # a fold's model is not quite the saved one
    lower = ", and new wearers will score lower" * _is_flattered(summary)
    return f"Scored on {whom}, {subject} right {accuracy:.1%} of the time{lower}."


def next_step(summary: Summary) -> str:
    """Return what to do with a finished run."""
    clusters, reads_recordings = summary.get("clusters"), summary.get("samples", "windows") == "windows"
    if not summary["supervised"] and reads_recordings and not any(c["name"] for c in clusters or ()):
        return "Next, give the clusters names with `fedsense review`."
    if suspects := summary.get("suspect_devices"):
        return f"Next, check the data of {listing(suspects, 3)}, or train again with `exclude-devices`."
    if summary.get("personalised"):
        return "It is a control, with no shared model: next, compare it with other methods in a study."
    if summary["accuracy"] is None or summary.get("too_little"):
        return "Next, record and label more, and score the model with `fedsense evaluate`."
    if weak := summary.get("partition") is None and weak_devices(summary):
        return f"Next, look at the labels and the sensor of {listing(weak, 3)}, where it does far worse."
    if summary.get("scored_on") == "later":
        return "Next, train with `holdout-devices` to see how it does on new wearers."
    if not reads_recordings:
        return "Next, use it from Python with `fedsense.load_model`."
    seconds = summary.get("confusion_seconds", [])
    unknown = sum(row[-1] for row in seconds) / max(sum(map(sum, seconds)), 1e-9)
    if unknown > max((1 - (headline(summary) or 0)) / 2, MUCH_UNKNOWN):
        return (
            f"{unknown:.0%} of the time is unknown, which means unlike the training data. Next, check that "
            "the sensors were worn alike, and add more wearers."
        )
    if summary["supervised"] and (headline(summary) or 0) < POOR_BELOW:
        return "Next, see in the report which classes it confuses, and add wearers or use `fedsense adapt`."
    return "Next, see how each wearer spent the day with `fedsense diary`."
