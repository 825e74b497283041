title: FedREPA, three rivals and its ablations on CIFAR-10, with the paper's SimpleCNN
# With a GPU, raise num-rounds. For CIFAR-100, add dataset=cifar100 network=resnet18.
settings: {dataset: cifar10, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 10, evaluate-every: 100,
           network: unit-simple-cnn, momentum: 0.9, learning-rate: 0.01}
variants:
  fedrepa: {}
  fedavg: {strategy: fedavg}
  fedproto: {strategy: fedproto}
  fedgps-core: {strategy: fedgps-core}
  no relation loss: {relation-loss: false}
  no contrast: {contrast-loss: false}
  no trust: {trust: false, trust-aggregation: false}
seeds: 3
