"""All that a real device tells the server of a problem with its files: one of these causes."""

import re

from common.errors import FedsenseError

SEE_THERE = "Its log has the details, and so has `fedsense check` there."
CAUSES = {
    r"is for simulation": (
        "this data set is for simulation. A real device reads dataset=recordings or arrays."
    ),
    r"label-file must name": "on a real device, label-file must name a file within its data-dir.",
    r"holdout-fold is for": "holdout-fold is for simulations. On a fleet, set holdout-devices.",
    r"several people|serial numbers|at the same time": (
        "its files seem to be of several people. Mark them with {participant} in file-pattern, or give it a "
        "participants.csv."
    ),
    r"who have withdrawn": "all of its participants have withdrawn.",
    r"changed since the roll call": (
        "one of its files has changed since the roll call, and not only at its end."
    ),
    r"does not exist|has no recordings|is not a folder|\.npz files": (
        "it has no recordings that fit the settings."
    ),
    r"gives no window|shorter than a window": (
        "its recordings give no window. Record for longer, or lower window."
    ),
    r"has no time column": "a file has no time column. Set sample-rate, or time-column.",
    r"has no channel|channels differ|gravity": "a file lacks a channel, or has others.",
    r"date-order": "a file's dates need date-order.",
    r"rows\s+are damaged|is damaged|cannot be read": "a file is damaged.",
    r"the limit": "a file is over a limit.",
    r"range|label": "its labels cannot be used.",
}


def cause_of(error: Exception) -> FedsenseError:
    """Return the error to send in place of one that may quote a cell, a header, a label or a path."""
    text = re.sub(r"'[^']*'", "", str(error))
    cause = next(
        (cause for mark, cause in CAUSES.items() if re.search(mark, text)), "it cannot read its files."
    )
    return FedsenseError(f"{cause} {SEE_THERE}")
