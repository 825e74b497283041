"""The rate that the lines above a table state, however they word it."""

import re

_VALUE = (
    r"[ _]*(?:in )?[(\[]?(k?hz|sps|ms|s)?[)\]]?[\s:=,;]*(?:is |of )?(\d+(?:[.,]\d+)?)[\s,;]*(k?hz|sps|ms|s"
    r"(?:ec\w*)?)?\b"
)
RATE = re.compile(
    r"(?:(?:sampl\w*|output data|data|output|logging|recording|measurement|acquisition|acc\w*)[ _-]*"
    r"(?:rate|freq\w*)"
    rf"|(?:^|[#;,|\t])\W*(?:rate|freq\w*)|\b(?:fs|odr|srate)){_VALUE}",
    re.MULTILINE,
)
INTERVAL = re.compile(
    rf"(?:sampl\w*[ _-]*(?:interval|period)|(?:^|[#;,|\t])\W*interval|\bdt){_VALUE}", re.MULTILINE
)
ANY_HERTZ = re.compile(r"()(?<![\d.,-])(\d+(?:[.,]\d+)?) ?(k?hz|samples(?:/| per | a )s)")
OTHER_HERTZ = re.compile(r".*(filter|cut.?off|pass|band|notch|mains|metronome|cadence|[lh]pf).*")


def stated_rate(preamble: str) -> float | None:
    """Return the rows a second, unless the lines give none or several."""
    text = preamble.casefold().replace('"', "")
    for pattern, lines in ((RATE, text), (INTERVAL, text), (ANY_HERTZ, OTHER_HERTZ.sub("", text))):
        rates = set()
        for before, digits, after in pattern.findall(lines):
            unit, number = after or before, float(digits.replace(",", "."))
            if unit == "ms" or re.fullmatch(r"s(ec\w*)?", unit):
                rates.add(number and (1000 if unit == "ms" else 1) / number)
            elif pattern is not INTERVAL:
                rates.add(number * (1000 if unit == "khz" else 1))
        if rates := {rate for rate in rates if 0 < rate <= 100_000}:
            return rates.pop() if len(rates) == 1 else None
    return None
