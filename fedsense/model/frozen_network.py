"""A stored network, built to predict."""

import torch

from common.agreement import Agreement
from common.arrays import Array
from common.nn.flat_model import FlatModel, with_linear_head
from common.nn.networks import Network, named_encoder
from common.settings import Settings
from fedsense.methods.networks.method import NetworkMethod
from fedsense.registry import bind_method


def frozen_network(settings: Settings, federation: Agreement, weights: Array, *, is_own: bool) -> Network:
    """Return the network on the CPU, with no gradients."""
    if is_own:
        method = bind_method(settings, federation)
        assert isinstance(method, NetworkMethod)
        encoder = method.encoder()
    else:
        encoder = named_encoder(str(settings.flat()["network"]), federation.layout)
    network = with_linear_head(encoder, federation, weights)
    FlatModel(network, weights, torch.device("cpu")).network.requires_grad_(False)
    for parameter in network.parameters():  # the exporter cannot follow views of one flat vector
        parameter.data, parameter.grad = parameter.data.clone(), None
    return network
