title: FedUHD on UCI HAR
settings: {dataset: uci-har, strategy: feduhd, num-clients: 10, alpha: 0.1, num-rounds: 20, evaluate-every: 20}
variants:
  paper: {preset: paper}
  paper, no removal: {preset: paper, removal: "off"}
  paper, stateless removal: {preset: paper, removal: nearest-global}
  paper, shared start: {preset: paper, start: shared}
  kmeans: {preset: paper, strategy: kmeans}
seeds: 10
