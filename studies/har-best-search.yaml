title: What to add to the best preset, on UCI HAR's validation people
settings: {dataset: uci-har, evaluate-on: validation, num-clients: 10, alpha: 0.05, num-rounds: 15, evaluate-every: 100}
variants:
  best: {}
  plain network: {network: sensor-cnn}
  relation loss x 1000: {lambda-rel: 1000, deviation-scale: 30}
  SAM on the encoder: {sam: encoder}
  class coverage in trust: {trust-coverage: 1, beta: 3}
  augmentation: {augment: 0.2}
  logit adjustment: {logit-adjustment: true}
seeds: 3
