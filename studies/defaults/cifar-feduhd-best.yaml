title: FedUHD's default on images, beside k-means on the same features
# For CIFAR-100, add dataset=cifar100 num-clusters=128.
settings: {dataset: cifar10, num-clients: 100, alpha: 0.1, num-clusters: 64, evaluate-every: 20}
variants:
  feduhd: {strategy: feduhd}
  kmeans: {strategy: kmeans}
grid:
  image-encoder: [dinov2-small, resnet18]
first-seed: 16
seeds: 3
