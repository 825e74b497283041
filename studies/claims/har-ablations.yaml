title: FedREPA's ablations on UCI HAR, from the settings that har-rivals chose for it
settings:
  {dataset: uci-har, preset: paper, num-clients: 10, num-rounds: 20, evaluate-every: 100, alpha: 0.1,
   momentum: 0.9, learning-rate: 0.03, lambda-rel: 100, lambda-proto: 0.3}
# sam=off is not a row: it gives the same model as the paper's sam=head, bit for bit.
variants:
  full: {}
  no relation loss: {relation-loss: false}
  no contrast: {contrast-loss: false}
  no trust: {trust: false, trust-aggregation: false}
first-seed: 3
seeds: 5
