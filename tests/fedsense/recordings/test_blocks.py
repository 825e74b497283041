import pandas as pd

from common.settings import Settings
from fedsense.recordings.notes import Log
from fedsense.recordings.table.delimited import MAX_BLOCK_CELLS, TextTable


def test_a_small_file_of_many_short_lines_is_parsed_in_bounded_blocks(monkeypatch):
    sizes = []
    read_csv = pd.read_csv

    def watched(*args, **options):  # a frame that is thrown away costs memory too
        frame = read_csv(*args, **options)
        sizes.append(frame.size)
        return frame

    monkeypatch.setattr(pd, "read_csv", watched)
    header = ",".join(f"c{number}" for number in range(300)) + "\n"
    row = ",".join(["0.5"] * 300) + "\n"
    text = header + 60 * row + 20_000 * "\n" + row
    frames = [block.frame for block in TextTable([text], Log("a"), Settings()).blocks([])]
    assert max(sizes) <= MAX_BLOCK_CELLS
    assert sum(frame[0].count() for frame in frames) == 61
