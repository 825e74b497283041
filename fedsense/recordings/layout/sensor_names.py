"""Sensors' usual names, as they stand in the names of files and folders."""

import re

_MOTION = (
    r"acc(?:l|el(?:erometers?|eration|ero)?)?|gyr(?:o(?:scopes?|s)?)?|gravity|orientation|attitude|compass"
    r"|mag(?:n(?:etometers?|eto|etic(?:[ _-]?field)?|et)?)?|rotation(?:[ _-]?(?:vector|rate))?"
    r"|quat(?:ernions?)?|euler(?:[ _-]?angles)?|angular[ _-]?velocity"
    r"|wristmotion|watchaccelerometer|headphone"
)
_OTHERS = (
    r"baro(?:meter)?|pressure|altimeter|temp(?:erature)?|ppg|bvp|ecg|emg|eda|gsr|hr|heart[ _-]?rate|light"
)
_KIND = r"(?:(?:linear|lin|total|user|body|game|ambient)[ _-]?)?"
# Not within a longer word, unless a capital letter marks it off.
SENSOR_NAME = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{_KIND}(?:{_MOTION}|{_OTHERS}))(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
)


def measures_motion(sensor: str) -> bool:
    """Return whether a sensor is anything but the usual slow or physiological ones."""
    return not re.fullmatch(rf"{_KIND}(?:{_OTHERS})", sensor, re.IGNORECASE)
