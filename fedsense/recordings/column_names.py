"""What a column's name says of it."""

import re
from functools import lru_cache

from common.names import fold

UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), "ns"),
}
# In order of preference, for a file with several.
TIME_NAMES = (
    "timestamp", "datetime", "time", "ts", "t", "unixtime", "epoch", "elapsedtime", "timeelapsed", "elapsed",
    "date",
)  # fmt: skip
LABEL_NAMES = (
    "label", "labels", "activity", "activitylabel", "activityname", "class", "annotation", "activityid",
    "labelname",
)  # fmt: skip
# These two match a whole name, without its spaces and punctuation.
INDEX_OR_OWNER = re.compile(
    r"|unnamed\d*|indexlevel\d+|i|n|no|nr|id|idx|index|seq|counter|(row|sample)(id|index|no|number)?"
    r"|(device|subject|user|participant)(id)?|notes?|comments?|remarks?"
)
SENSOR = re.compile(r"(sensor|imu)(name|type|id)?|(device|unit|node)name")
# These three match one word of a name.
AXIS = re.compile(r"([abfgmqrw]|acc|accel|gyr|gyro|mag|gf)?[xyz]\d?")
CLOCK = re.compile(
    r"\w*(timestamp|time|stamp)s?|time\w+|ts|epoch?|unix|utc|clock|elapsed|millis|micros|nanos"
)
BOOKKEEPING = re.compile(
    r"ticks?|date|rtc|\w*(counter|count|cnt)|ctr|(packet|pkt|sample|frame)(id|idx|no|nr|num|number)|packets?|pkt"
    r"|seq\w*|frame|index|idx|id|no|nr|num|number"
    r"|status|state|stat|flags?|mode|error|err|valid|accuracy|quality|crc|checksum|version|firmware|rssi"
    r"|button|marker|event|recording|session|trial|mac|address|\w*batt\w*|v?bat|soc|vcc|vdd|charg(e|ing)"
)
POSITION = re.compile(
    r"lat|latitude|lon|lng|long|longitude|alt|altitude|elevation|gps\w*|gnss\w*|geo\w{0,4}|location|pos|position"
    r"|easting|northing|utm|[hvp]dop|satellites|sats"
)
COVARIANCE = re.compile(r"cov(ariance)?\d*")
LABEL_WORD = re.compile(
    r"(label|activit(y|ies)|class|target|categor|annotat)(s|es|y|ions?|ed|id|code|num|encoded)?|true|truth"
)
COUNTS = re.compile(r"steps?|vm|vectormagnitude|(activity|axis\d|[xyz])?counts?[xyz\d]?|cpm")
SUMMARIES = re.compile(r"(enmo|hfen|mvpa|sedentary|moderatevigorous|nonwear|(mean)?svm|mims)\w*|mets?")
# A stamp's seconds and their fraction, behind one prefix.
SECONDS_PART = re.compile(r"(.*?)(?:s|sec|secs|seconds)")
FRACTION_PARTS = {
    r"n(ano)?s(ec(ond)?s?)?|nanos": 1e-9,
    r"(u|micro)s(ec(ond)?s?)?|micros": 1e-6,
    r"(m|milli)s(ec(ond)?s?)?|millis": 1e-3,
}


@lru_cache(maxsize=4096)
def name_words(name: str) -> tuple[str, ...]:
    """Split a name such as 'Time (ms)' or 'timeMs' into lower-case words."""
    return tuple(re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def name_key(name: str) -> str:
    """Return a name without its case, spaces and punctuation."""
    return "".join(name_words(name))


def named_unit(name: str) -> str | None:
    """Return the unit of time that a name gives."""
    return next((UNIT_WORDS[word] for word in name_words(name) if word in UNIT_WORDS), None)


def time_rank(name: str) -> int | None:
    """Return the place of a usual name for the time in the order of preference."""
    words = name_words(name)
    stem = "".join(word for word in words if word not in (*UNIT_WORDS, "utc", "iso"))
    if stem in TIME_NAMES:
        return TIME_NAMES.index(stem)
    return len(TIME_NAMES) if words in (("seconds",), ("millis",), ("milliseconds",), ("ms",)) else None


def is_axis(name: str) -> bool:
    """Return whether a name is that of an axis, such as 'acc_x', 'gFx' or 'X [mg]'."""
    return any(map(AXIS.fullmatch, name_words(name)))


def is_clock(name: str) -> bool:
    """Return whether a name speaks of time, as 'gyroTimestamp_sinceReboot(s)' does."""
    return any(map(CLOCK.fullmatch, name_words(name))) and not is_axis(name)


def is_bookkeeping(name: str) -> bool:
    """Return whether a name is that of a clock, a counter, a status or a battery."""
    words = [re.sub(r"\d+$", "", word) for word in name_words(re.sub(r"[(\[].*", "", name))]
    is_named = any(map(BOOKKEEPING.fullmatch, words)) or words[-1:] in (["sample"], ["samples"])
    return is_clock(name) or (is_named and not is_axis(name))


def is_position(name: str) -> bool:
    """Return whether a name says where the wearer is, or how sure a sensor is. 'acc_lat' is neither."""
    words = name_words(re.sub(r"[(\[].*", "", name))
    is_motion = any(word.startswith(("acc", "gyr")) and word != "accuracy" for word in words)
    return any(map(COVARIANCE.fullmatch, words)) or (any(map(POSITION.fullmatch, words)) and not is_motion)


def is_about_labels(name: str) -> bool:
    """Return whether a name such as 'ActivityEncoded' or 'y_true' speaks of the label."""
    return any(map(LABEL_WORD.fullmatch, name_words(name)))


def fraction_size(whole: str, part: str) -> float | None:
    """Return the seconds that column `part` counts, if it is the fraction of column `whole`."""
    prefix, key = SECONDS_PART.fullmatch(name_key(whole)), name_key(part)
    if not (prefix and key.startswith(prefix[1])):
        return None
    return next(
        (size for ending, size in FRACTION_PARTS.items() if re.fullmatch(ending, key[len(prefix[1]) :])), None
    )
