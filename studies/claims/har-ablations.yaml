title: FedREPA's ablations on UCI HAR
settings: {dataset: uci-har, preset: paper, num-clients: 10, num-rounds: 30, evaluate-every: 10, alpha: 0.1}
# sam=off is not a row: it gives the same model as the paper's sam=head, bit for bit.
variants:
  full: {}
  no relation loss: {relation-loss: false}
  no contrast: {contrast-loss: false}
  no trust: {trust: false}
  no trust aggregation: {trust-aggregation: false}
  SAM on the encoder: {sam: encoder}
  relation loss x 1000: {lambda-rel: 1000}
seeds: 3
