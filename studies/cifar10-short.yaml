title: A short supervised run on CIFAR-10
settings: {dataset: cifar10, preset: paper, num-clients: 10, alpha: 0.5, num-rounds: 5}
grid:
  strategy: [fedavg, fedrepa]
seeds: 1
