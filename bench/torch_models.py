"""Plait's built-in models in PyTorch, for the benchmark and for tests/peers.

Arguments and defaults are those of `plait --set`, and state dicts have Plait's names.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Batch = tuple[Tensor, Tensor]


class Model(nn.Module):
    """A network with its training recipe."""

    batch_size = 128

    def random_batch(self, size: int) -> Batch:
        raise NotImplementedError

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), fused=True)

    def loss(self, x: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(self(x).flatten(0, -2), target.flatten())

    def to_plait(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A state dict, or the parameters' gradients, under Plait's names."""
        return tensors

    def from_plait(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return tensors


class Mlp(Model):
    def __init__(
        self, in_features: int = 784, hidden: Sequence[int] = (1024, 1024), classes: int = 10
    ) -> None:
        super().__init__()
        self.in_features, self.classes = in_features, classes
        for number, sizes in enumerate(pairwise([in_features, *hidden, classes]), 1):
            self.add_module(f"fc{number}", nn.Linear(*sizes))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.children()
        for layer in hidden:
            x = F.gelu(layer(x))
        return last(x)

    def random_batch(self, size: int) -> Batch:
        return torch.rand(size, self.in_features), torch.randint(self.classes, (size,))


class Cnn(Model):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(32)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(64)
        self.fc1 = nn.Linear(64 * 7 * 7, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x)), inplace=True), 2)
        x = F.max_pool2d(F.relu(self.bn2(self.conv2(x)), inplace=True), 2)
        return self.fc2(F.relu(self.fc1(x.flatten(1)), inplace=True))

    def random_batch(self, size: int) -> Batch:
        return torch.rand(size, 1, 28, 28), torch.randint(10, (size,))

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.03, momentum=0.9, fused=True)


class SelfAttention(nn.Module):
    """One product makes the queries, keys and values, which is PyTorch's fastest form."""

    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.qkv = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.output(mixed.transpose(1, 2).flatten(2))


class Transformer(Model):
    """Maps each fused projection to the three that Plait has."""

    PARTS = (".query.", ".key.", ".value.")

    def to_plait(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        result = {name: tensor for name, tensor in tensors.items() if ".qkv." not in name}
        for name in tensors.keys() - result.keys():
            for part, piece in zip(self.PARTS, tensors[name].chunk(3), strict=True):
                result[name.replace(".qkv.", part)] = piece
        return result

    def from_plait(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        result = dict(tensors)
        for name in self.state_dict():
            if ".qkv." in name:
                result[name] = torch.cat([result.pop(name.replace(".qkv.", p)) for p in self.PARTS])
        return result


class GptBlock(nn.Module):
    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = SelfAttention(width, heads, causal=True)
        self.norm2 = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, feed_forward)
        self.fc2 = nn.Linear(feed_forward, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class Gpt(Transformer):
    batch_size = 16

    def __init__(
        self,
        vocabulary: int = 256,
        layers: int = 4,
        width: int = 256,
        heads: int = 4,
        feed_forward: int = 1024,
        sequence: int = 128,
    ) -> None:
        super().__init__()
        self.vocabulary, self.sequence = vocabulary, sequence
        self.token_embedding = nn.Embedding(vocabulary, width)
        self.position_embedding = nn.Embedding(sequence, width)
        self.blocks = nn.Sequential(*(GptBlock(width, heads, feed_forward) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.token_embedding(tokens) + self.position_embedding.weight
        return self.head(self.norm(self.blocks(x)))

    def random_batch(self, size: int) -> Batch:
        shape = (size, self.sequence)
        return torch.randint(self.vocabulary, shape), torch.randint(self.vocabulary, shape)


MODELS: dict[str, Callable[..., Model]] = {"mlp": Mlp, "cnn": Cnn, "gpt": Gpt}
