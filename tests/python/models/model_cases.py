"""The programs in examples/models, on the model that TEST_MODEL names, or on a small random one.

They run in forked children, since importing transformers takes longer than all the rest.
"""

import multiprocessing
import os
import runpy
import sys

import pytest
import tokenizers
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

HOST, PATIENCE = "127.0.0.1", 240
PROMPT = (
    "Remote direct memory access lets one computer read and write the memory of another, without "
    "the help of its processor. A server that splits its work in two must move what it has learnt "
    "of each question from one machine to the next, and so the first thing that it"
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    if name := os.environ.get("TEST_MODEL"):
        return name
    folder = tmp_path_factory.mktemp("model")
    letters = tokenizers.models.BPE({chr(code): code for code in range(128)}, [])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(letters))
    tokenizer.save_pretrained(folder)
    # With the usual small weights, the next token would hardly depend on the cache.
    shape = {"vocab_size": 128, "n_embd": 32, "n_layer": 3, "n_head": 4, "initializer_range": 0.5}
    torch.manual_seed(0)
    GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=None, eos_token_id=None)).save_pretrained(
        folder
    )
    return folder


class Program:
    def __init__(self, path, *arguments):
        reader, writer = os.pipe()

        def run():
            sys.argv = [str(each) for each in (path, *arguments)]
            with open(writer, "w") as sys.stdout:
                runpy.run_path(sys.argv[0], run_name="__main__")
            sys.stdout = sys.__stdout__

        self.process = multiprocessing.get_context("fork").Process(target=run, daemon=True)
        self.process.start()
        os.close(writer)
        self.output = open(reader)  # noqa: SIM115

    def port(self):
        return int(self.output.readline().split()[-1])

    def finish(self):
        self.process.join(PATIENCE)
        assert self.process.exitcode == 0
        with self.output:
            return self.output.read().splitlines()


def test_decoding_elsewhere_gives_the_same_tokens(root, model):
    example = root / "examples/models/kv_cache.py"
    decoder = Program(example, "decode", model, HOST, 0)
    Program(example, "prefill", model, HOST, decoder.port(), PROMPT).finish()
    tokens = [int(word) for word in decoder.finish()[0].split()[1:]]

    prompt = AutoTokenizer.from_pretrained(model)(PROMPT, return_tensors="pt")
    whole = AutoModelForCausalLM.from_pretrained(model).generate(
        prompt.input_ids, attention_mask=prompt.attention_mask, max_new_tokens=24, do_sample=False
    )
    assert tokens == whole[0, -24:].tolist()
    assert len(set(tokens)) > 4


def test_pushed_weights_give_the_same_logits(root, model):
    example = root / "examples/models/push_weights.py"
    servers = [Program(example, "serve", model, HOST, 0) for _ in range(2)]
    trained = Program(
        example, "train", model, *[f"{HOST}:{each.port()}" for each in servers]
    ).finish()
    assert len({line.split()[-1] for line in trained}) == 3
    assert [server.finish() for server in servers] == [trained, trained]
