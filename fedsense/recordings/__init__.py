"""From the user's files to windows.

`layout` finds and groups the files, `table` reads one as rows, `clocks` places the rows in time, `signal`
mends, resamples and joins them, and `labels` names them. Each step takes a block at a time and gives the
same result for any block size, so training, predicting from a file and predicting from a stream agree.
"""
