title: FedREPA, three rivals and its ablations on CIFAR-10, with the paper's SimpleCNN
# For CIFAR-100, add dataset=cifar100 network=resnet18. That needs a GPU.
settings: {dataset: cifar10, preset: paper, num-clients: 10, alpha: 0.1, num-rounds: 80,
           network: unit-simple-cnn, momentum: 0.9, learning-rate: 0.01}
variants:
  fedrepa: {}
  fedavg: {strategy: fedavg}
  fedproto: {strategy: fedproto}
  fedgps-core: {strategy: fedgps-core}
  no relation loss: {relation-loss: false}
  no contrast: {contrast-loss: false}
  no trust: {trust: false, trust-aggregation: false}
  strong relations: {lambda-rel: 100}
seeds: 3
