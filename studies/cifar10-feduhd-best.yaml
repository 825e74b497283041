title: FedUHD's best preset on CIFAR-10, on seeds that no tuning used
settings:
  {dataset: cifar10, strategy: feduhd, num-clients: 100, alpha: 0.1, num-clusters: 64, dimension: 10000,
   num-rounds: 20, evaluate-every: 20}
variants:
  ResNet-18: {}
  ResNet-18, device prior: {device-prior: 4}
  DINOv2-small: {image-encoder: dinov2-small}
first-seed: 16
seeds: 3
