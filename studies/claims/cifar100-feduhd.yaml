title: FedUHD on CIFAR-100
settings:
  {dataset: cifar100, strategy: feduhd, preset: paper, num-clients: 100, alpha: 0.1, num-clusters: 128,
   dimension: 10000, num-rounds: 20, evaluate-every: 20}
variants:
  paper: {}
  no removal: {removal: "off"}
  kmeans: {strategy: kmeans}
seeds: 3
