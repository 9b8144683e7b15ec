"""Prefill in one process and decode in another, with the KV cache moved by `write_blocks`.

    kv_cache.py decode MODEL HOST PORT
    kv_cache.py prefill MODEL HOST PORT PROMPT

MODEL is a name such as distilbert/distilgpt2, or a folder. It needs torch, and transformers 5.27.

Each side keeps a paged cache, as vLLM does: two pools for each layer, of blocks of 16 tokens. The
decoder says which of its blocks a request may fill, and the notice carries the first new token.
"""

import sys
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import flatverbs as fv

BLOCKS, BLOCK_TOKENS, NEW_TOKENS = 64, 16, 24
MAX_MESSAGE = 1 << 16


def layers_of(cache: Any) -> list[torch.Tensor]:
    """Returns each layer's keys and values, as [tokens, heads, head size]."""
    return [
        each[0].transpose(0, 1) for layer in cache.layers for each in (layer.keys, layer.values)
    ]


def make_pools(model: Any) -> list[torch.Tensor]:
    one_token = layers_of(model(torch.tensor([[0]])).cache)
    return [each.new_zeros(BLOCKS, BLOCK_TOKENS, *each.shape[1:]) for each in one_token]


def allocate(tokens: int) -> torch.Tensor:
    """Returns scattered blocks, as a busy server's free list would."""
    return torch.randperm(BLOCKS)[: -(-tokens // BLOCK_TOKENS)]


def slots(blocks: torch.Tensor, tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns each token's block, and its place there."""
    positions = torch.arange(tokens)
    return blocks[positions // BLOCK_TOKENS], positions % BLOCK_TOKENS


def prefill(name: str, host: str, port: int, prompt: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(name)
    tokens = AutoTokenizer.from_pretrained(name).encode(prompt)
    if not 0 < len(tokens) <= (most := BLOCKS * BLOCK_TOKENS - NEW_TOKENS):
        sys.exit(f"the prompt has {len(tokens)} tokens, and must have from 1 to {most}")
    pools, blocks = make_pools(model), allocate(len(tokens))
    output = model(torch.tensor([tokens]))
    for pool, layer in zip(pools, layers_of(output.cache), strict=True):
        pool[slots(blocks, len(tokens))] = layer
    first = int(output.logits[0, -1].argmax())

    with fv.open() as dev, dev.dial(host, port, max_message=MAX_MESSAGE) as conn:
        kv = dev.register_blocks(pools)
        theirs = fv.RemoteBlocks.from_bytes(conn.recv().data)
        conn.send(np.array(tokens, "<i4"))
        their_blocks = np.frombuffer(conn.recv().data, "<i4")
        conn.write_blocks(kv, blocks, theirs, their_blocks, imm=first).wait()
    print(f"sent {len(blocks)} blocks of each of {len(pools)} pools over {dev.name}")


def decode(name: str, host: str, port: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(name)
    pools = make_pools(model)

    with fv.open() as dev, dev.listen(host, port, max_message=MAX_MESSAGE) as listener:
        kv = dev.register_blocks(pools, remote="w")
        print(f"listening on port {listener.port}", flush=True)
        conn = listener.accept()
        conn.send(kv.remote.to_bytes())
        tokens = np.frombuffer(conn.recv().data, "<i4").tolist()
        blocks = allocate(len(tokens))
        conn.send(blocks.numpy().astype("<i4"))
        first = conn.recv().imm  # when the notice arrives, every block has landed

    layers = [pool[slots(blocks, len(tokens))].transpose(0, 1)[None] for pool in pools]
    cache = DynamicCache(zip(layers[::2], layers[1::2], strict=True))
    new = [first]
    while len(new) < NEW_TOKENS:
        new.append(int(model(torch.tensor([new[-1:]]), cache=cache).logits[0, -1].argmax()))
    print("tokens:", *new)
    print(AutoTokenizer.from_pretrained(name).decode(tokens + new))


if __name__ == "__main__":
    with torch.no_grad():
        match sys.argv[1:]:
            case ["decode", name, host, port] if port.isdecimal():
                decode(name, host, int(port))
            case ["prefill", name, host, port, prompt] if port.isdecimal():
                prefill(name, host, int(port), prompt)
            case _:
                sys.exit(__doc__)
