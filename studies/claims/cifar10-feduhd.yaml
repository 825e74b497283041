title: FedUHD on CIFAR-10
settings:
  {dataset: cifar10, strategy: feduhd, preset: paper, num-clients: 100, alpha: 0.1, num-clusters: 64,
   dimension: 10000, num-rounds: 20, evaluate-every: 20}
variants:
  paper: {}
  no removal: {removal: "off"}
  kmeans: {strategy: kmeans}
seeds: 3
