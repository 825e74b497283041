"""Any file that has lines, as text. A sheet and a JSON file become CSV, and so share its one reader."""

import csv
import io
from collections.abc import Generator
from functools import lru_cache

from common.errors import FedsenseError
from common.limits import MAX_JSON_BYTES
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.formats.archives import open_bytes, version_of
from fedsense.recordings.formats.json_files import json_rows
from fedsense.recordings.formats.workbooks import sheet_rows
from fedsense.recordings.text import BLOCK_BYTES, NO_TEXT, decoded, file_chunks, line_blocks, not_text


def text_chunks(
    file: RecordingFile, encoding: str, size: int = BLOCK_BYTES
) -> Generator[bytes | str, None, None]:
    """Yield a file's bytes, or the text that it was turned into."""
    if file.format in ("json", "workbook"):
        text = _as_csv(file, encoding, file.path.exists() and version_of(file.path))
        yield from (text[start : start + size] for start in range(0, len(text), size))
        return
    with open_bytes(file) as source:
        yield from file_chunks(source, file.name, size)


@lru_cache(maxsize=2)
def _as_csv(file: RecordingFile, encoding: str, _version: object) -> str:
    content, text = bytearray(), io.StringIO()
    with open_bytes(file) as source:
        for chunk in file_chunks(source, file.name):
            content += chunk
            if len(content) > MAX_JSON_BYTES:
                raise FedsenseError(
                    f"{file.name} is over {MAX_JSON_BYTES // 2**20} MiB, the limit for JSON and for "
                    "spreadsheets. Export it as CSV."
                )
    writer = csv.writer(text, lineterminator="\n")
    if file.format == "json":
        writer.writerows(json_rows("".join(decoded([bytes(content)], file.name, encoding)), file.name))
    else:
        sheet = None if file.path.suffix.lower() == ".zip" else file.member
        writer.writerows(sheet_rows(bytes(content), file.name, sheet))
    return text.getvalue()


def read_lines(file: RecordingFile, encoding: str, most: int) -> list[str]:
    """Return the lines of a small file, such as one of labels, in which no row may be lost."""
    text = ""
    for block in line_blocks(decoded(text_chunks(file, encoding), file.name, encoding), file.name):
        if len(text := text + block) > most:
            raise FedsenseError(f"{file.name} is over {most // 2**20} MiB, the limit for a file of labels.")
    if NO_TEXT in text:
        raise not_text(file.name, encoding)
    return text.split("\n")
