"""dataset=recordings: from the user's tables to windows.

A file goes through `tables` (text or Parquet), `columns` (their roles), `rows` (checked numbers),
`resampling` and then into windows. Each step takes a block at a time and gives the same result for
any block size, so training, predicting from a file and predicting from a stream agree.
"""
