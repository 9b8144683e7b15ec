"""A trainer pushes its changed weights to inference processes by `write_tensors`.

    push_weights.py serve MODEL HOST PORT
    push_weights.py train MODEL HOST:PORT...

MODEL is a name such as distilbert/distilgpt2, or a folder. It needs torch and transformers.

The weights land in the running model's own tensors, and the notice carries their version. A server
answers when it is done with a version, so that none is overwritten while it is in use. Each process
prints a hash of its logits, which on like CPUs agree bit for bit.
"""

import hashlib
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import flatverbs as fv

VERSIONS = 3
TOKENS = torch.arange(32)[None]
MAX_MESSAGE = 1 << 16


def report(model: Any, version: int | None) -> None:
    with torch.no_grad():
        logits = model.eval()(TOKENS).logits.float()
    print(f"version {version}: logits {hashlib.sha256(logits.numpy()).hexdigest()}", flush=True)


def learn(model: Any, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    model.train()(TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()


def train(name: str, servers: list[tuple[str, int]]) -> None:
    model = AutoModelForCausalLM.from_pretrained(name)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    with fv.open() as dev:
        weights = dev.register_tensors(model.state_dict())
        conns = [dev.dial(*server, max_message=MAX_MESSAGE) for server in servers]
        targets = [fv.RemoteTensors.from_bytes(conn.recv().data) for conn in conns]
        for version in range(1, VERSIONS + 1):
            learn(model, optimizer)
            for conn, theirs in zip(conns, targets, strict=True):
                conn.write_tensors(weights, theirs, imm=version)
            report(model, version)
            for conn in conns:
                conn.recv()


def serve(name: str, host: str, port: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(name)

    with fv.open() as dev, dev.listen(host, port, max_message=MAX_MESSAGE) as listener:
        weights = dev.register_tensors(model.state_dict(), remote="w")
        print(f"listening on port {listener.port}", flush=True)
        conn = listener.accept()
        conn.send(weights.remote.to_bytes())
        try:
            while True:
                report(model, conn.recv().imm)
                conn.send(b"done")
        except fv.PeerClosed as end:
            if not end.clean:  # the model may hold parts of two versions
                raise


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", name, host, port] if port.isdecimal():
            serve(name, host, int(port))
        case ["train", name, *servers] if servers:
            addresses = [server.rpartition(":") for server in servers]
            if not all(host and port.isdecimal() for host, _, port in addresses):
                sys.exit(__doc__)
            train(name, [(host.strip("[]"), int(port)) for host, _, port in addresses])
        case _:
            sys.exit(__doc__)
