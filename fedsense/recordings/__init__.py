"""From the user's files to each participant's `Signal`.

`layout` finds and groups the files, `table` reads one as rows, `clocks` places the rows in time, `cleaning`
mends, resamples and joins them, and `labels` names them. Each step takes a block at a time and gives the
same result for any block size, so a file and a live stream agree.
"""
