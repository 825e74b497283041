"""Telling a sensor's own file by its first bytes."""

import itertools
from collections.abc import Iterator

from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.actigraph import actigraph_samples
from fedsense.recordings.formats.archives import open_bytes
from fedsense.recordings.formats.axivity import HEADER_BYTES, axivity_samples
from fedsense.recordings.formats.geneactiv import geneactiv_samples
from fedsense.recordings.formats.samples import DecodedSamples, unreadable
from fedsense.recordings.text import file_chunks

CHUNK_BYTES = 2**20


def read_samples(file: RecordingFile) -> Iterator[DecodedSamples]:
    """Yield a file's samples in parts, some of which may have only damage."""
    with open_bytes(file) as source:
        head = next(file_chunks(source, file.name, HEADER_BYTES))
        if head.startswith(b"MD"):
            yield from axivity_samples(head, source, file.name)
        elif head.startswith(b"PK"):
            yield from actigraph_samples(source, file.name)
        elif b"Device Identity" in head[:32]:
            chunks = file_chunks(source, file.name, CHUNK_BYTES)
            yield from geneactiv_samples(itertools.chain([head + next(chunks)], chunks), file.name)
        else:
            raise unreadable(file.name, "it begins as none of those does")
