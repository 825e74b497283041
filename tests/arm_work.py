"""What a device must compute alike on any processor. Usage: python arm_work.py RECORDINGS OUTPUT.npz."""

import platform
import sys
from pathlib import Path

import numpy as np

import fedsense
from common.agreement import Agreement, Layout
from common.models.signal_features import signal_features
from fedsense.aggregation.private import masking
from fedsense.aggregation.private.ring import Ring
from fedsense.config.resolve import resolve_settings
from fedsense.engines.local import run_local
from feduhd_app.encoder import Encoder, make_projection
from feduhd_app.hypervectors import Hypervectors

recordings, output = map(Path, sys.argv[1:])
rng, found = np.random.default_rng(0), {"machine": platform.machine()}

features = signal_features(rng.normal(size=(200, 3, 64)).astype("f"))
federation = Agreement.unscaled(Layout(shape=features.shape[1:]))
found["hypervectors"] = Encoder(make_projection(0, features.shape[1], 1001), federation, 0).encode(features)
samples = Hypervectors(found["hypervectors"], 1001)
found["sums"] = samples.sums(np.arange(200) % 5, np.arange(5))
found["products"] = samples.products(found["sums"])[0]

public = masking.public_key(32 * b"b")
for ring in (Ring(13), Ring(32), Ring(72)):
    vector = {ring: ring.of(np.arange(-500.0, 500))}
    masking.mask(vector, "ann", 32 * b"a", {"bob": public}, "step")
    found[f"masked-{ring.bits}"] = ring.pack(vector[ring])

rows = fedsense.read(recordings / "ann")[["acc_x", "acc_y", "acc_z"]].to_numpy()
windows = rows[:5888].reshape(-1, 128, 3).transpose(0, 2, 1)
for strategy in ("pooled", "feduhd"):
    folder = output.with_suffix("") / strategy
    settings = {
        "strategy": strategy,
        "data-dir": recordings,
        "secure-sum": True,
        "num-rounds": 3,
        "workers": 1,
    }
    places = {"output-dir": folder, "cache-dir": folder.parent / "cache"}
    run_local(resolve_settings(settings | places), lambda _: None, report=False)
    found[f"{strategy}-probabilities"] = fedsense.load_model(folder).predict_proba(windows)
np.savez(output, **found)
