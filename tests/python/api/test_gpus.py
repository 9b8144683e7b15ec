"""GPUs' arrays, against the stand-in libcuda and the recording libibverbs."""

import textwrap

import pytest
from child_python import run_python

pytestmark = pytest.mark.host

ADDRESS = 0x7E0100000200  # on the stand-in's second GPU
PRELUDE = f"""
import sys, types
import numpy
from flatverbs._tensors import _open

class Interface:
    def __init__(self, **fields):
        self.__cuda_array_interface__ = dict(
            data=({ADDRESS}, False), shape=(32,), typestr="<f4", version=3
        ) | fields

class Tensor:
    streams = []

    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, stream=-1):
        self.streams.append(stream)
        capsule = numpy.zeros(32, "f4").__dlpack__()
        tensor, _ = _open(capsule)
        tensor.device_type, tensor.device_id, tensor.data = 2, 1, {ADDRESS}
        return capsule

def refusal(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except Exception as error:
        return f"{{type(error).__name__}}: {{error}}"

dev = fv.open("a")
"""


@pytest.fixture
def run(built, tmp_path):
    """Runs a program, and returns the lines of its output, and those of the calls that it made."""

    def run(source, **variables):
        log = tmp_path / "calls"
        settings = {
            "FLATVERBS_LIBIBVERBS": built("librecording_ibverbs.so"),
            "FLATVERBS_LIBCUDA": built("libstand_in_cuda.so"),
            "FLATVERBS_DEVICE": "",
            "RECORDING_CONFIG": "device a; device b; fail reg_mr 14",
            "RECORDING_LOG": log,
            "SYSFS_PATH": tmp_path,
        }
        output = run_python(PRELUDE + textwrap.dedent(source), **settings | variables)
        return output.splitlines(), log.read_text().splitlines()

    return run


def waits_and_registrations(calls):
    wanted = ("cuStreamSynchronize", "reg_")
    return [call.partition(" pd=")[0] for call in calls if call.startswith(wanted)]


def test_a_tensor_is_asked_for_the_default_stream_and_that_is_awaited(run):
    output, calls = run("""
        remote = dev.register(Tensor(), "w").remote
        print(Tensor.streams, remote.address, remote.length)
    """)
    assert output == [f"[1] {ADDRESS} 128"]
    assert waits_and_registrations(calls) == ["cuStreamSynchronize gpu=1 stream=1", "reg_dmabuf_mr"]


@pytest.mark.parametrize("stream", [None, 2, 0x5500DEAD0000])
def test_an_interfaces_stream_is_awaited(run, stream):
    _, calls = run(f"dev.register(Interface(stream={stream}))")
    waits = [f"cuStreamSynchronize gpu=1 stream={stream}"] if stream else []
    assert waits_and_registrations(calls) == [*waits, "reg_dmabuf_mr"]


def test_a_failed_stream_is_an_error(run):
    output, calls = run("print(refusal(dev.register, Tensor()))", CUDA_LACKS="health")
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in output[0]
    assert "reg_dmabuf_mr" not in waits_and_registrations(calls)


def test_the_next_protocol_is_tried(run):
    output, _ = run("""
        class Refuses:
            def __dlpack__(self, **keywords):
                raise BufferError("not from this device")

        class Both(Refuses, Interface):
            pass

        print(dev.register(Both(), "w").remote.address)
        print(refusal(dev.register, Refuses()))
    """)
    assert output == [
        str(ADDRESS),
        "BadMemory: Refuses does not share its memory: not from this device",
    ]


def test_a_jax_array_is_registered_as_read_only(run):
    output, _ = run("""
        import flatverbs._memory

        # Before Python 3.12, a class written in Python cannot refuse the buffer protocol itself.
        def refuse(source):
            raise BufferError("only defined for CPU buffers")

        flatverbs._memory.memoryview = refuse
        sys.modules["jax"] = types.SimpleNamespace(Array=Tensor)
        print(dev.register(Tensor(), "r").remote.address)
        print(refusal(dev.register, Tensor(), "w"))
        print(refusal(dev.register, object()))
    """)
    assert output[0] == str(ADDRESS)
    assert "read-only" in output[1]
    assert output[2] == "BadMemory: the object gives no memory: only defined for CPU buffers"


def test_torch_exports_with_the_tensors_gpu_as_the_current_one(run):
    output, _ = run("""
        import contextlib
        from flatverbs._tensors import _export

        @contextlib.contextmanager
        def device(which):
            Tensor.streams.append(which)
            yield
            Tensor.streams.append("restored")

        cuda = types.SimpleNamespace(device=device)
        sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor, cuda=cuda)
        Tensor.is_cuda, Tensor.device = True, "cuda:1"
        _export(Tensor())
        print(*Tensor.streams)
    """)
    assert output == ["cuda:1 1 restored"]


def test_flush_reaches_the_gpu(run):
    output, calls = run(
        """
        with dev.register(Interface(), "w") as region:
            region.flush()
            region[:8].flush()
        print(refusal(region.flush))
        fv.open("soft0").alloc(8).flush()
        """,
        CUDA_LACKS="ordering",
    )
    assert calls.count("cuFlushGPUDirectRDMAWrites gpu=1 scope=100") == 2
    assert output[0].startswith("Closed")


def test_near_takes_tensors_and_ports_say_where_they_are(run, tmp_path):
    for link, address in (
        ("class/infiniband/b/device", "0000:9c:00.0"),
        ("bus/pci/devices/0000:9b:00.0", "0000:9b:00.0"),
    ):
        folder = tmp_path / "devices/pci0000:90" / address
        folder.mkdir(parents=True)
        (folder / "numa_node").write_text("1\n")
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(folder)
    output, _ = run("""
        places = "cuda:1", Tensor(), Interface(), "numa:1", numpy.zeros(1), None
        print(*(fv.open(near=place).name for place in places))
        print([(port.pci, port.numa_node, port.chosen) for port in fv.devices(near="cuda:1")])
        print(refusal(fv.open, near=1))
    """)
    assert output[0] == "b b b b a a"
    assert output[1] == "[(None, None, False), ('0000:9c:00.0', 1, True), (None, None, False)]"
    assert output[2].startswith("TypeError: near is a tensor")


def test_without_cuda_a_gpu_is_refused_by_name_and_addresses_still_register(run):
    output, calls = run(
        """
        print(refusal(fv.open, near="cuda:0"))
        dev.register(Tensor())
        """,
        FLATVERBS_LIBCUDA="/nowhere/libcuda.so.1",
        RECORDING_CONFIG="device a",
    )
    assert output[0].startswith('NoDevice: cannot choose a device by near="cuda:0": cannot load')
    assert waits_and_registrations(calls) == ["reg_mr"]
