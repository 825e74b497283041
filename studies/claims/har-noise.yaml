title: A bad uplink on UCI HAR, for FedUHD
# For its best neural rival, as har-feduhd-rivals tunes it, add: strategy=orchestra preset=paper local-epochs=1
# batch-size=64 network=sensor-cnn view-strength=1 learning-rate=0.03 target-decay=0.99
settings: {dataset: uci-har, strategy: feduhd, num-clients: 10, alpha: 0.1, num-rounds: 20, evaluate-every: 100}
variants:
  sound: {}
  noise 0.5: {link-noise: 0.5}
  noise 1: {link-noise: 1}
  noise 2: {link-noise: 2}
  loss 0.1: {packet-loss: 0.1}
  loss 0.3: {packet-loss: 0.3}
  loss 0.6: {packet-loss: 0.6}
  flips 0.001: {bit-flips: 0.001}
  flips 0.01: {bit-flips: 0.01}
  flips 0.1: {bit-flips: 0.1}
grid:
  preset: [best, paper]
first-seed: 16
seeds: 5
