"""A run's privacy, for a reader who is no engineer. It is built from the steps that the run really took."""

import math

from markupsafe import Markup

from fedsense.report import html
from fedsense.store.run_folder import Summary

ROLL_CALL = "Its name, its sensors' names, rate and units"
HOLDINGS = {
    "head": (
        "For each activity, a pattern that tells it from the others. One that only one or two people did "
        "shows how they did it."
    ),
    "network": (
        "A neural network. A network can remember single samples, and show whether a recording was among "
        "them."
    ),
    "clusters": (
        "A coded average for each group of like movement. That of a very small group is close to its few "
        "windows."
    ),
    "summary": (
        "A rounded summary of how all the wearers' movement varies, for fitting the model to a new wearer."
    ),
    "sizes": "Each activity's usual size of movement, rounded.",
    "other": "What this method learnt from the totals above.",
}


def _sent(summary: Summary) -> list[list[str]]:
    privacy = summary["privacy"]
    noise = ", with random noise added" * bool(privacy["unit"])
    seen = {
        "masked": f"Only the total over at least three devices{noise}",
        "by itself": f"This device's own{noise}",
    }
    is_private = privacy["secure_sum"] or privacy["unit"]
    more = "" if privacy["unit"] else ", and its activities' names"
    more += "" if is_private else ", and how many windows it has of each"
    return [
        [ROLL_CALL + more, "This device's own"],
        *([what, seen[how]] for what, how in summary["sent"].items()),
    ]


def _protected(summary: Summary) -> list[str]:
    privacy = summary["privacy"]
    points = ["The recordings themselves stayed on the devices."]
    if privacy["secure_sum"]:
        points.append(
            "Each device hid its numbers under random masks, which cancel only when several devices' "
            "numbers are added. So whoever runs the server could read the totals, but no one device's part."
        )
    if unit := privacy["unit"]:
        hidden = (
            "any one window, which is a few seconds of movement,"
            if unit == "window"
            else "all of one wearer's data"
        )
        points.append(
            f"The devices added random noise, so the results would have been nearly as likely if "
            f"{hidden} had been {'left out' if unit == 'window' else 'different'}. "
            f"How nearly is measured by epsilon, where less is safer. This run spent "
            f"{math.ceil(100 * privacy['epsilon']) / 100:g}."
        )
    return points


def _unprotected(summary: Summary) -> list[str]:
    privacy = summary["privacy"]
    points = ["Who took part, and when each device answered."]
    if not privacy["secure_sum"] and not privacy["unit"]:
        points.append(
            "Whoever runs the server saw each device's own numbers. From those, many single windows of "
            "a wearer's movement can be worked out. The server must be trusted as if it had the recordings."
        )
    elif not privacy["unit"]:
        points.append(
            "What only one device has, such as an activity that nobody else did, is in the totals as "
            "it is. Two totals that differ by one device, as when it missed a step or another run, "
            "show that device's part. The server also learns which devices had anything to add."
        )
    elif privacy["unit"] == "window":
        points.append("A wearer's habits. The noise hides any one window, but not what many of them show.")
    if summary.get("is_continued"):
        points.append("Whatever the earlier model, from which this run began, had given away.")
    return [*points, "These protections have had no independent audit."]


def privacy_sections(summary: Summary) -> list[Markup]:
    """Return what left the devices, who could see it, what was protected and what not, and what the model
    holds.
    """
    if "sent" not in summary:
        return []
    note = (
        "A window is a few seconds of one wearer's movement. Each device sent the following, and nothing "
        "else of its data."
    )
    if summary["is_simulated"]:
        note = (
            f"This was a simulation: one machine held all the data, so nothing was hidden from whoever ran "
            f"it. On real devices, these settings would mean the following. {note}"
        )
    sections = [
        html.section(
            "Privacy: what left the devices",
            note,
            html.table(["What a device sent", "What the server could see"], _sent(summary), words=True),
        ),
        html.section("What was protected", "", html.bullets(_protected(summary))),
        html.section("What was not protected", "", html.bullets(_unprotected(summary))),
    ]
    if kinds := summary.get("model_holds"):
        note = (
            "Every device gets this file, and so does anybody you share it with. It holds the names of the "
            "activities and of the devices that it learnt from, and:"
        )
        points = [HOLDINGS[kind] for kind in kinds]
        points.append(
            "All of that was made from the noisy totals, so the noise protects it too."
            if summary["privacy"]["unit"]
            else "No noise was added. So an expert who has a wearer's recording may be able to tell that it "
            "was used, and two models that differ by one wearer show something of that wearer."
        )
        points.append(
            "The rest of the run's folder holds the totals themselves. Keep it on the server, and "
            "share only model.safetensors."
        )
        sections.append(html.section("What the model file can give away", note, html.bullets(points)))
    return sections
