"""What is particular to each logger. Adding one means adding a row here, and one in docs/recordings.md."""

import re
from dataclasses import dataclass

from common.errors import not_a_choice

NONE = "none"


@dataclass(frozen=True)
class Logger:
    """A logger's form. Patterns ignore letter case, and give their value in their groups.

    `time`, `wall_time`, `ignored` and `side_files` must match a whole name. The others are searched for in
    a file's first lines, from which quotation marks and empty rows have been removed.
    """

    name: str
    mark: str | None = None
    preamble: str | None = None  # matches the start of each line above the table
    preamble_rows: int = 0  # for a preamble that looks like data
    headerless: tuple[tuple[str, ...], ...] = ()  # the columns of a file with no header, by their count
    rate: str | None = None
    start: tuple[str, ...] = ()  # the first row's date and time, or its seconds since 1970
    is_set_once: bool = False  # its clock is local time when it is set up, and then runs on
    day_first: str | None = None
    month_first: str | None = None
    time: str | None = None
    time_unit: str | None = None  # for when neither the name nor the steps show it
    wall_time: str | None = None  # dates the first row, where `time` is the sensor's own clock
    ignored: str | None = None
    prefix: str | None = None  # a serial number before each column's name, which would keep devices apart
    unit: str | None = None  # names one of several units that record together, each to a file
    side_files: str | None = None  # beside the recordings, or below them
    columns: str | None = None  # lists their names, where the table has no header
    units: tuple[str, ...] = ()  # of its acceleration and its rotation
    lacks_gravity: bool = False  # in what it calls an accelerometer
    metadata: str = ""  # a table of facts beside the recordings
    inverted: str | None = None  # is found in those facts if acceleration has the opposite of the usual sign
    unusable: tuple[str, str] | None = None  # the mark of an export that holds no signal, and what to say

    def find(self, pattern: str | None, text: str) -> str | None:
        """Return what a pattern's last group, or the whole of it, matches in a file's first lines."""
        match = re.search(pattern, text, re.IGNORECASE | re.MULTILINE) if pattern else None
        return match[match.lastindex or 0] if match else None


def fits(pattern: str | None, name: str) -> bool:
    """Return whether one of a logger's patterns matches a whole name."""
    return bool(pattern and re.fullmatch(pattern, name, re.IGNORECASE))


_XYZ = ("x", "y", "z")
_SEP = r" *[,;\t] *"
_STAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
_GPS = r"(gps|location).*|latitude.*|longitude.*|altitude.*|speed.*"

GENERIC = Logger(NONE)
SENSOR_LOGGER = Logger(
    "sensor-logger",
    mark=rf"\btime{_SEP}seconds_elapsed\b|\bseconds_elapsed{_SEP}time\b",
    time="time",
    time_unit="ns",
    side_files=r"(metadata|studymetadata|annotation|tags|\w*location|battery\w*|network|wifi|bluetooth.*"
    r"|pedometer|activity|brightness|light|microphone|camera|heartrate|watch(baro|magnet|compass).*"
    r"|\w+uncalibrated)\.csv",
    units=("m/s2", "rad/s"),
    lacks_gravity=True,
    metadata="Metadata.csv",
    inverted=r"platform=ios standardisation=(?!true|1)",
)
LOGGERS = (
    SENSOR_LOGGER,
    Logger(
        "phyphox",
        mark=rf"^time \(s\){_SEP}[\w ]*x \(",
        side_files=r"meta/.*|metadata .*|(location|light|proximity)(\.csv)?",
    ),
    Logger("physics-toolbox", mark=rf"^time{_SEP}(gFx|wx|Bx|ax \(m)", time_unit="s", ignored=_GPS),
    Logger(
        "androsensor",
        mark=r"YYYY-MO-DD HH-MI-SS_SSS",
        time=r".*YYYY-MO-DD.*",
        ignored=rf"{_GPS}|satellites.*|level \(%\)|voltage \(volt\)|temperature \([cf]\)",
    ),
    Logger(
        "sensorlog",
        mark=r"loggingTime\(txt\)",
        time=r"loggingTime\(txt\)",
        ignored=r"(?!accelerometer|gyro|magnetometer|motion|label\b).*",
    ),
    Logger(
        "actigraph",
        mark=r"Data (Table )?File Created By ActiGraph",
        preamble=r"\W*(-----|Serial Number|Start |Epoch Period|Download |Current )",
        headerless=(_XYZ, ("timestamp", *_XYZ)),
        rate=r" at (\d+) Hz",
        is_set_once=True,
        start=(r"^\W*Start Date (\S+\d)", r"^\W*Start Time ([\d:]+)"),
        day_first=r"date format d",
        month_first=r"date format M",
        unusable=(
            r"^\W*Epoch Period \(hh:mm:ss\) (?!00:00:00)|Data Table File",
            "holds counts for each epoch, not the signal. Export the raw data from ActiLife.",
        ),
    ),
    Logger(
        "geneactiv",
        mark=rf"^\W*Device Type{_SEP}GENEActiv",
        preamble=rf"(?!\W*{_STAMP})",
        headerless=(("time", *_XYZ, "lux", "button", "temperature"), ("time", *_XYZ)),
        rate=rf"^\W*Measurement Frequency{_SEP}([\d.,]*\d)",
        ignored=r"lux|temperature",
        is_set_once=True,
    ),
    Logger(
        "axivity",
        mark=rf"Accel-X \(g\)|\A{_STAMP}\.\d{{3}}((,-?[\d.]+){{3}}){{1,2}}$",
        headerless=(("time", *_XYZ), ("time", *_XYZ, "gx", "gy", "gz")),
        is_set_once=True,
    ),
    Logger("metawear", mark=r"^\W*epoch? \(ms\).*elapsed \(s\)", time=r"epoch? \(ms\)"),
    Logger(
        "shimmer",
        mark=r"Timestamp\w*_CAL\b",
        time=r".*Timestamp(?!\w*UNCAL)\w*_CAL",
        time_unit="ms",
        ignored=r".*(_UNCAL|_Range_CAL)",
        prefix=r"(\w+?_)(?:System_)?Timestamp\w*_CAL\b",
    ),
    Logger(
        "movella-dot",
        # Other Xsens units, whose files begin with //, count SampleTimeFine in another unit.
        mark=r"\A(?!\W*//)[\s\S]*SampleTimeFine",
        preamble=r"(?!.*SampleTimeFine)",
        rate=r"^\W*OutputRate\W+(\d+) ?Hz",
        time="SampleTimeFine",
        time_unit="us",
        units=("m/s2", "deg/s"),
        unit=r"^\W*DeviceTag\W+(\w[\w -]*)",
    ),
    Logger(
        "empatica-e4",
        mark=rf"\A(1\d{{9}}(?:[.,]\d+)?|{_STAMP})(?:{_SEP}\1)*\W*\n(\d{{1,3}}(?:[.,]0+)?)(?:{_SEP}\2)*\W*$",
        preamble_rows=2,
        headerless=(_XYZ, ("value",)),
        rate=r"\A.*\n(\d+)",
        start=(rf"\A(1\d{{9}}|{_STAMP})",),
        side_files=r"(ibi|hr|tags)\.csv|info\.txt",
    ),
    Logger(
        "polar-sensor-logger",
        mark=rf"Phone timestamp{_SEP}sensor timestamp",
        time=r"sensor timestamp.*",
        wall_time=r"Phone timestamp",
        side_files=r"(.*_(hr|rr|ppi)|marker_.*)\.txt",
    ),
    Logger(
        "witmotion",
        mark=r"(AccX|Acceleration X)\(g\).*(AsX|Angular velocity X)\(",
        ignored=rf"{_GPS}|(trajectory|lon|lat|height|gps).*",
    ),
    Logger(
        "opensignals",
        mark=r"OpenSignals Text File Format",
        preamble=r"\W*#",
        columns=r"\bcolumn: \[(.*?)\]",
        start=(r"\bdate: ([\d-]+)", r"\btime: ([\d:.]+)"),
        is_set_once=True,
        ignored=r"nSeq|[IO]\d|D[IO]",
    ),
    Logger("edge-impulse", mark=r"\Atimestamp,accX,.*\n0,", time_unit="ms"),
)
CHOICES = (*(logger.name for logger in LOGGERS), NONE)


def choice_of(spelling: str) -> str:
    """Return the value of `logger` that a spelling such as 'Sensor Logger' or 'polar' stands for."""
    letters = re.sub(r"[\W_]", "", spelling.casefold())
    exact = [name for name in CHOICES if name.replace("-", "") == letters]
    if not (names := exact or [name for name in CHOICES if name.split("-")[0] == letters]):
        raise not_a_choice("logger", spelling, CHOICES)
    return names[0]


def logger_of(first_lines: str, chosen: str | None) -> Logger:
    """Return the logger that the setting names, or else the one whose mark is in a file's first lines."""
    chosen = chosen and choice_of(chosen)
    found = (
        logger
        for logger in LOGGERS
        if logger.name == chosen or (chosen is None and logger.find(logger.mark, first_lines))
    )
    return next(found, GENERIC)
