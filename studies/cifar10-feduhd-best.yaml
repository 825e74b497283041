title: FedUHD's best preset on CIFAR-10, on seeds that no tuning used
settings:
  {dataset: cifar10, strategy: feduhd, num-clients: 100, alpha: 0.1, num-clusters: 64, dimension: 10000,
   device-prior: 4, num-rounds: 20, evaluate-every: 20}
variants:
  ResNet-18: {}
  ResNet-18, exact sums: {wire-bits: 0}
  ResNet-18, no device prior: {device-prior: 0}
  DINOv2-small: {image-encoder: dinov2-small}
  DINOv2-small, no device prior: {image-encoder: dinov2-small, device-prior: 0}
first-seed: 16
seeds: 3
