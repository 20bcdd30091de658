"""PyTorch modules with random weights, each with example arguments."""

import torch
import transformers as hf
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional


class Calling(nn.Module):
    """A module whose forward is `function(inner, *arguments)`."""

    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, *arguments):
        return self.function(self.inner, *arguments)


def write_by_index(cache, position, new):
    cache[:, :, position] = new


def write_by_mask(cache, position, new):
    cache.copy_(torch.where(torch.arange(cache.shape[2])[:, None] == position, new, cache))


class Llama(nn.Module):
    """One decoding step of two layers. It writes its keys and values into its arguments."""

    def __init__(self, write, width=32, heads=4, groups=2, words=64):
        super().__init__()
        self.write, self.heads, self.groups, size = write, heads, groups, width // heads
        shapes = {"q": width, "k": groups * size, "v": groups * size, "o": width}
        shapes |= {"gate": 2 * width, "up": 2 * width}
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        self.layers = nn.ModuleList(
            nn.ModuleDict(
                {name: nn.Linear(width, n, bias=False) for name, n in shapes.items()}
                | {"down": nn.Linear(2 * width, width, bias=False)}
                | {"norm1": nn.RMSNorm(width, 1e-5), "norm2": nn.RMSNorm(width, 1e-5)}
            )
            for _ in range(2)
        )
        self.register_buffer("frequencies", 10000 ** -(torch.arange(0, size, 2) / size))

    def forward(self, token, position, keys, values):
        angles = position[:, None] * self.frequencies
        mask = torch.arange(keys.shape[3]) <= position[:, None, None, None]

        def rotate(x):
            a, b = x.chunk(2, -1)
            cos, sin = angles.cos(), angles.sin()
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        x = self.embed(token)
        for n, layer in enumerate(self.layers):
            h = layer["norm1"](x)
            q = layer["q"](h).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            k, v = (layer[w](h).unflatten(-1, (self.groups, -1)).transpose(1, 2) for w in "kv")
            self.write(keys[n], position, rotate(k))
            self.write(values[n], position, v)
            k, v = (c[n].repeat_interleave(self.heads // self.groups, 1) for c in (keys, values))
            h = functional.scaled_dot_product_attention(rotate(q), k, v, mask)
            x = x + layer["o"](h.transpose(1, 2).flatten(2))
            h = layer["norm2"](x)
            x = x + layer["down"](functional.silu(layer["gate"](h)) * layer["up"](h))
        return self.head(x)


class RunningMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.ones(8))

    def forward(self, x):
        self.mean.copy_(0.9 * self.mean + 0.1 * x.mean(0))
        return x - self.mean


def _first(model, x):
    return model(x)[0]


def _logits(model, x):
    causal = torch.full((x.shape[1],) * 2, -1e9).triu(1)[None, None]
    return model(x, attention_mask=causal, use_cache=False).logits


def _gradients(_, x, w, y):
    """Of a squared error, as written out by AOT autograd."""
    return torch.func.grad(lambda x, w: ((x @ w).tanh() - y).square().mean(), (0, 1))(x, w)


def _make_gradients():
    arguments = torch.randn(4, 8), torch.randn(8, 6), torch.randn(4, 6)
    graph = make_fx(Calling(_gradients))(*arguments)
    return graph, arguments


def _make_resnet18():
    widths = [64, 128, 256, 512]
    config = hf.ResNetConfig(hidden_sizes=widths, depths=[2] * 4, layer_type="basic")
    config.num_labels = 1000
    return Calling(_first, hf.ResNetForImageClassification(config)), (torch.randn(1, 3, 224, 224),)


def _make_convnet():
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    last = nn.Conv2d(8, 8, 3, groups=8), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*first, *last, nn.Linear(8, 5)), (torch.randn(2, 3, 12, 12),)


def _make_decoder():
    layers = nn.ConvTranspose2d(4, 4, 2, 2), nn.GroupNorm(2, 4), nn.SiLU()
    return nn.Sequential(*layers, nn.Upsample(scale_factor=2)), (torch.randn(1, 4, 5, 5),)


def _make_mlp(dtype=torch.float32):
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 8))
    return model.to(dtype), (torch.randn(4, 16, dtype=dtype),)


def _make_llama(write):
    caches = (torch.randn(2, 1, 2, 16, 8) for _ in "kv")
    return Llama(write), (torch.tensor([[3]]), torch.tensor([5]), *caches)


def _draw_tokens():
    return (torch.randint(64, (1, 8)),)


_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_SMALL |= {"intermediate_size": 64}
_TEXT = {**_SMALL, "vocab_size": 64, "max_position_embeddings": 16}

MODELS = {
    "mlp": _make_mlp,
    "mlp_f16": lambda: _make_mlp(torch.float16),
    "convnet": _make_convnet,
    "decoder": _make_decoder,
    "resnet18": _make_resnet18,
    "vit": lambda: (
        Calling(_first, hf.ViTModel(hf.ViTConfig(**_SMALL, image_size=16, patch_size=4), False)),
        (torch.randn(1, 3, 16, 16),),
    ),
    "minilm": lambda: (
        Calling(_first, hf.BertModel(hf.BertConfig(**_TEXT), False)),
        _draw_tokens(),
    ),
    "llama_prefill": lambda: (
        Calling(_logits, hf.LlamaForCausalLM(hf.LlamaConfig(**_TEXT, num_key_value_heads=2))),
        _draw_tokens(),
    ),
    "llama_decode": lambda: _make_llama(write_by_mask),
    "llama_decode_indexed": lambda: _make_llama(write_by_index),
    "encoder_layer": lambda: (
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
        (torch.randn(2, 6, 16),),
    ),
    "lstm": lambda: (Calling(_first, nn.LSTM(6, 8)), (torch.randn(3, 2, 6),)),
    "gru": lambda: (Calling(_first, nn.GRU(6, 8)), (torch.randn(3, 2, 6),)),
    "cross_entropy": lambda: (nn.CrossEntropyLoss(), (torch.randn(6, 10), torch.randint(10, (6,)))),
    "top_k": lambda: (
        Calling(lambda _, x: tuple(x.softmax(-1).topk(3))),
        (torch.randn(4, 16),),
    ),
    "gradients": _make_gradients,
    "sgd_step": lambda: (
        Calling(lambda _, w, g: w.sub_(0.1 * g).norm()),
        (torch.randn(8, 8), torch.randn(8, 8)),
    ),
    "running_mean": lambda: (RunningMean(), (torch.randn(4, 8),)),
}


def make_model(name):
    torch.manual_seed(0)
    model, arguments = MODELS[name]()
    return model.eval().requires_grad_(False), arguments
