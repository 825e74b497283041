"""A signal whose channels and units follow from its files' headers alone, and so tell nothing of the data."""

from common.arrays import Array
from fedsense.recordings.cleaning.sources import SensorSource
from fedsense.recordings.cleaning.track import Track
from fedsense.recordings.index import SignalIndex
from fedsense.recordings.parsing import Parser
from fedsense.recordings.reading import RecordingReader


class DeclaredSource(SensorSource):
    def telling_values(self, track: Track) -> Array:
        return track.first_values[:0]


class DeclaredReader(RecordingReader):
    source_class = DeclaredSource


class DeclaredParser(Parser):
    reader_class: type[RecordingReader] = DeclaredReader

    def label_codes(self, index: SignalIndex) -> list[str]:
        return []
