"""Usage: .venv-peers/bin/python benchmarks/peers.py wristpy|skdh FILE. Prints a peer's results as JSON.

The peers have an environment of their own, since wristpy and Flower need different releases of Typer.
"""

import json
import sys


def wristpy(path: str) -> dict[str, object]:
    """ENMO in mg without calibration, and the nights."""
    import polars as pl
    from wristpy.core import models
    from wristpy.io.readers import readers
    from wristpy.processing import analytics, metrics

    if path.endswith(".parquet"):
        rows = pl.read_parquet(path)
        signal = models.Measurement(measurements=rows.drop("time").to_numpy(), time=rows["time"])
    else:
        signal = readers.read_watch_data(path).acceleration
    enmo = metrics.euclidean_norm_minus_one(signal, epoch_length=5)
    angles = metrics.angle_relative_to_horizontal(signal, epoch_length=5)
    windows = analytics.GgirSleepDetection(angles).run_sleep_detection().sleep_windows
    nights = [(str(each.onset), str(each.wakeup)) for each in windows]
    return {"enmo": (1000 * enmo.measurements).ravel().tolist(), "nights": nights}


def skdh(path: str) -> dict[str, object]:
    """scikit-digital-health's sleep alone."""
    import skdh

    pipeline = skdh.Pipeline()
    pipeline.add(skdh.io.ReadBin())
    pipeline.add(skdh.preprocessing.GetDayWindowIndices(bases=[12], periods=[24]))
    pipeline.add(skdh.sleep.Sleep(day_window=(12, 24)))
    return {"nights": pipeline.run(file=path)["Sleep"]["TSO Start"]}


if __name__ == "__main__":
    print(json.dumps({"wristpy": wristpy, "skdh": skdh}[sys.argv[1]](sys.argv[2]), default=str))
