"""torch's tensors on the processor: their bytes are their values, and stay where they are."""

import gc
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from api_support import PATIENCE, pattern
from child_python import run_python

import flatverbs as fv
from flatverbs.testing import connected_pair


def wrapper():
    """A tensor with no memory, as a DTensor is."""

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments):
            raise NotImplementedError

    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,))


def shrunk(tensor, size):
    tensor.untyped_storage().resize_(size)
    return tensor


PLAIN = {
    "matrix": lambda: torch.zeros(2, 3),
    "transposed": lambda: torch.zeros(2, 3).T,
    "tail": lambda: torch.zeros(8)[2:],
    "bfloat16": lambda: torch.zeros(12, dtype=torch.bfloat16),
    "parameter": lambda: torch.nn.Parameter(torch.zeros(6)),
    "from_numpy": lambda: torch.from_numpy(np.zeros(3)),
    "frombuffer": lambda: torch.frombuffer(bytearray(24), dtype=torch.uint8),
    "shared": lambda: torch.zeros(6).share_memory_(),
}
UNFIT = {
    "negative bit": lambda: torch.tensor([1 + 2j]).conj().imag,
    "conjugate bit": lambda: torch.tensor([1 + 2j]).conj(),
    "needs 4096 bytes of storage, but that has only 64": lambda: shrunk(torch.ones(1024), 64),
    "needs 4096 bytes of storage, but that has only 0": lambda: shrunk(torch.ones(1024), 0),
    "needs 32 bytes of storage, but that has only 28": lambda: shrunk(torch.ones(8)[6:], 28),
    "Wrapper has no memory of its own": wrapper,
    "meta device": lambda: torch.ones(4, device="meta"),
    "layout": lambda: torch.ones(4).to_mkldnn(),
    "not contiguous": lambda: torch.ones(1).expand(4),
}


@pytest.mark.parametrize("kind", PLAIN)
def test_a_peers_write_lands_in_the_tensor_itself(dev, pair, kind):
    tensor = PLAIN[kind]()
    with dev.register(tensor, remote="w") as region:
        assert len(region) == 24
        pair[0].write(pattern(24), region.remote).wait(PATIENCE)
    assert bytes(tensor.untyped_storage())[-24:] == pattern(24)


def test_tensors_of_no_dimensions_and_of_no_elements_register(dev):
    assert bytes(dev.register(torch.tensor(7, dtype=torch.uint8))) == b"\7"
    assert bytes(dev.register(torch.zeros(0, 3))) == b""


@pytest.mark.parametrize("cause", UNFIT)
def test_a_tensor_whose_bytes_are_not_its_values_is_refused_by_name(dev, cause):
    with pytest.raises(fv.BadMemory, match=cause):
        dev.register(UNFIT[cause]())


def test_a_refused_tensor_can_still_be_resized(dev):
    for tensor in shrunk(torch.ones(4), 0), torch.ones(4)[::2]:
        with pytest.raises(fv.BadMemory):
            dev.register(tensor)
        assert shrunk(tensor, 64).untyped_storage().nbytes() == 64


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
@pytest.mark.parametrize("part", [lambda t: t, lambda t: t[2:], lambda t: t.numpy()[2:]])
def test_a_registered_tensor_cannot_be_moved(dev, part, strategy, monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "_sharing_strategy", strategy)
    tensor = torch.zeros(8)
    address, region = tensor.data_ptr(), dev.register(part(tensor))
    gc.collect()
    for move in (
        tensor.share_memory_,
        tensor[:1].share_memory_,
        lambda: ForkingPickler.dumps(tensor),
    ):
        with pytest.raises(fv.Busy, match=r"call share_memory_\(\) first"):
            move()
    for resize in tensor.resize_, tensor.untyped_storage().resize_:
        with pytest.raises(RuntimeError, match="not resizable"):
            resize(1 << 16)
    assert (tensor.data_ptr(), region.closed) == (address, False)


def test_a_tensor_can_be_shared_once_its_last_region_and_view_have_gone(dev):
    tensor, bystander = torch.arange(8.0), torch.zeros(8)
    first, second = dev.register(tensor), dev.register(tensor[4:])
    assert bystander.share_memory_().is_shared()
    view = second.memory
    for let_go in first.close, second.close, view.release:
        with pytest.raises(fv.Busy):
            tensor.share_memory_()
        let_go()
    assert tensor.share_memory_().tolist() == [*range(8)]
    assert tensor.is_shared()


def test_a_tensor_that_was_shared_first_can_be_shared_again(dev):
    tensor = torch.zeros(8, dtype=torch.uint8).share_memory_()
    region = dev.register(tensor)
    tensor.share_memory_().fill_(1)
    assert bytes(region) == b"\1" * 8


def test_a_region_outlives_the_tensor_and_what_it_was_made_from(dev):
    tensors = torch.ones(1 << 20, dtype=torch.uint8), torch.from_numpy(np.ones(1 << 20, np.uint8))
    regions = [dev.register(tensor) for tensor in tensors]
    for tensor in tensors:
        tensor.set_()
    gc.collect()
    assert [bytes(region) for region in regions] == [b"\1" * (1 << 20)] * 2


def test_a_mask_is_no_list_of_offsets(dev, pair):
    region, mask = dev.alloc(8, remote="w"), torch.tensor([True, False])
    for offsets in mask, [*mask]:
        with pytest.raises(TypeError):
            pair[0].write_many(region, offsets, region.remote, [4, 5], 1)
    region.memory[:2] = b"ab"
    pair[0].write_many(region, mask.long(), region.remote, [*torch.tensor([4, 5])], 1).wait(
        PATIENCE
    )
    assert bytes(region[4:6]) == b"ba"


def test_without_numpy_a_tensor_that_could_be_resized_is_refused():
    program = """
        import warnings
        warnings.simplefilter("ignore")
        sys.modules["numpy"] = None
        import torch
        try:
            fv.open().register(torch.zeros(4))
        except fv.Unsupported as error:
            print(error)
    """
    assert "takes NumPy" in run_python(program)


def test_a_messenger_moves_tensors_and_leaves_them_as_they_were(dev):
    a, b = map(fv.Messenger, connected_pair(dev))
    source = torch.arange(6, dtype=torch.bfloat16).requires_grad_()
    target = torch.zeros(2, 3, dtype=torch.bfloat16)
    a.send(source)
    assert b.recv_into(target, 60) == 12
    assert torch.equal(target.flatten(), source)
    assert source.untyped_storage().resizable()
    assert target.untyped_storage().resizable()
    with pytest.raises(fv.BadMemory, match="transposed"):
        a.send(target.T)
    a.close()


def test_near_takes_a_tensor_or_a_device():
    for place in (torch.zeros(1), torch.device("cpu", 0)):
        assert fv.open(near=place).name == fv.open().name
    with pytest.raises(fv.NoDevice, match='near="cuda:99"'):
        fv.open(near=torch.device("cuda", 99))


def test_blocks_of_a_cache_with_gaps_move(dev, pair):
    source, target = torch.randn(6, 2, 4, 8).bfloat16(), torch.zeros(2, 3, 4, 8).bfloat16()
    ours = dev.register_blocks([source[:, 0], source[:, 1]])
    with dev.register_blocks(list(target), remote="w") as far:
        assert len(far.remote.to_bytes()) == 24 + 24 + 2 * 40
        pair[0].write_blocks(ours, torch.tensor([5, 1, 2]), far.remote, range(3)).wait(PATIENCE)
    assert torch.equal(target, source[[5, 1, 2]].transpose(0, 1))
    with pytest.raises(fv.Busy, match="share"):
        source.share_memory_()


def test_a_state_dict_of_every_kind_moves(dev, pair):
    def state():
        net = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5))
        net[1].weight = net[0].weight
        return net.state_dict() | {
            "bf16": torch.randn(3, 2).bfloat16().T,
            "fp8": torch.randn(4).to(torch.float8_e4m3fn),
            "scalar": torch.randn(()),
            "empty": torch.zeros(0, 3),
            "parameter": torch.nn.Parameter(torch.randn(2)),
        }

    source, target = state(), state()
    with dev.register_tensors(source) as ours, dev.register_tensors(target, remote="w") as far:
        pair[0].write_tensors(ours, far.remote).wait(PATIENCE)
    assert all(torch.equal(source[name].float(), target[name].float()) for name in source)
    with pytest.raises(fv.InvalidArgument, match="dtype float32 here, and bfloat16"):
        pair[0].write_tensors(
            dev.register_tensors({"w": np.zeros(2, np.float32)}),
            dev.register_tensors({"w": torch.zeros(2).bfloat16()}, remote="w").remote,
        )
