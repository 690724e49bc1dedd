"""MITRE in plain torch, in padded batches with a cache. It shares no code with the plugin."""

import math
from functools import partial

import torch
from torch.nn.functional import layer_norm, linear, pad, scaled_dot_product_attention

EOS = 2


class Reference:
    def __init__(self, weights, heads):
        """`weights` are under fairseq's names."""
        self.weights = {
            name.removeprefix("decoder."): torch.as_tensor(w) for name, w in weights.items()
        }
        self.table = self.weights["embed_tokens.weight"]
        self.heads = heads
        self.tensor = partial(torch.tensor, device=self.table.device)
        self.arange = partial(torch.arange, device=self.table.device)
        self.layers = sum(name.endswith("fc1.bias") for name in self.weights)

    def pair(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def norm(self, x, name):
        return layer_norm(x, x.shape[-1:], *self.pair(name))

    def embed(self, ids, first):
        width = self.table.shape[1]
        rates = 10_000 ** -(self.arange(width // 2) / (width // 2 - 1))
        angles = (self.arange(ids.shape[1]) + first + 2)[:, None] * rates
        positions = torch.cat([angles.sin(), angles.cos()], 1).to(self.table.dtype)
        return self.table[ids] * math.sqrt(width) + positions

    def project(self, x, layer):
        normed = self.norm(x, f"layers.{layer}.self_attn_layer_norm")
        flat = (linear(normed, *self.pair(f"layers.{layer}.self_attn.{n}_proj")) for n in "qkv")
        return [each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in flat]

    def finish(self, x, layer, queries, keys, values, visible):
        attended = scaled_dot_product_attention(queries, keys, values, visible)
        name = f"layers.{layer}"
        x = x + linear(
            attended.transpose(1, 2).flatten(2), *self.pair(f"{name}.self_attn.out_proj")
        )
        inner = linear(self.norm(x, f"{name}.final_layer_norm"), *self.pair(f"{name}.fc1"))
        return x + linear(inner.relu(), *self.pair(f"{name}.fc2"))

    def start(self, sources, steps):
        """The cache of the registers with room for the target, and which of its places are real."""
        longest = max(map(len, sources))
        ids = self.tensor([source + [1] * (longest - len(source)) for source in sources])
        real = self.arange(longest) < self.tensor([len(source) for source in sources])[:, None]
        x = torch.cat([self.embed(ids, 0), self.embed(ids[:, :1].expand_as(ids), 0)], 1)
        visible = real.repeat(1, 2)[:, None, None, :].repeat(1, 1, 2 * longest, 1)
        visible[:, :, :longest, longest:] = False
        cache = []
        for layer in range(self.layers):
            queries, keys, values = self.project(x, layer)
            cache.append([pad(each[:, :, longest:], (0, 0, 0, steps)) for each in (keys, values)])
            if layer < self.layers - 1:
                x = self.finish(x, layer, queries, keys, values, visible)
        return cache, real

    def step(self, cache, real, tokens, position):
        """The logprobs after each row's token at this position of the target."""
        x, end = self.embed(tokens[:, None], position), real.shape[1] + position + 1
        visible = pad(real, (0, position + 1), value=True)[:, None, None, :]
        for layer, (keys, values) in enumerate(cache):
            queries, keys[:, :, end - 1 : end], values[:, :, end - 1 : end] = self.project(x, layer)
            x = self.finish(x, layer, queries, keys[:, :, :end], values[:, :, :end], visible)
        return linear(self.norm(x[:, 0], "layer_norm"), self.table).log_softmax(
            -1, dtype=torch.float32
        )

    @torch.inference_mode()
    def greedy(self, sources, steps):
        """Each source's ids and their logprobs. It goes on past EOS."""
        cache, real = self.start(sources, steps)
        tokens, found = self.tensor([source[0] for source in sources]), []
        for position in range(steps):
            found.append(self.step(cache, real, tokens, position).max(-1))
            tokens = found[-1].indices
        logprobs, ids = (torch.stack(each, 1).tolist() for each in zip(*found, strict=True))
        return list(zip(ids, logprobs, strict=True))

    @torch.inference_mode()
    def along(self, source, target):
        """[position, id]: the logprobs at each position of a given target."""
        cache, real = self.start([source], len(target))
        before = self.tensor([source[0], *target[:-1]])[:, None]
        return torch.cat([self.step(cache, real, each, at) for at, each in enumerate(before)])

    @torch.inference_mode()
    def beams(self, source, width, steps, ends=False):
        """The best ids, with their logprobs. With `ends`, it stops once `width` have ended."""
        cache, real = self.start([source], steps)
        going, ended = [([], 0.0)], []
        for position in range(steps):
            tokens = self.tensor([(source[:1] + ids)[-1] for ids, _ in going])
            totals = self.step(cache, real.expand(len(going), -1), tokens, position)
            totals += self.tensor([total for _, total in going])[:, None]
            kept, parents = [], []
            for rank, (total, place) in enumerate(
                zip(*totals.flatten().topk(2 * width), strict=True)
            ):
                parent, token = divmod(int(place), totals.shape[1])
                longer = ([*going[parent][0], token], float(total))
                if ends and token == EOS:
                    ended += [longer] * (rank < width)
                elif len(kept) < width:
                    kept.append(longer)
                    parents.append(parent)
            going, cache = kept, [[each[parents] for each in layer] for layer in cache]
            if len(ended) >= width:
                break
        return sorted(ended or going, key=lambda beam: -beam[1] / len(beam[0]))
