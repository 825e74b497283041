title: FedREPA's ablations on UCI HAR
settings: {dataset: uci-har, preset: paper, num-clients: 10, num-rounds: 60, evaluate-every: 3, alpha: 0.1}
# sam=off is not a row: it gives the same model as the paper's sam=head, bit for bit.
variants:
  full: {network: unit-sensor-cnn}
  no relation loss: {relation-loss: false}
  no contrast: {contrast-loss: false}
  no trust: {trust: false, trust-aggregation: false}
first-seed: 3
seeds: 5
