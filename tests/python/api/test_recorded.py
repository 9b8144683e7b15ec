"""What only a card can do, against the recording libibverbs, which never touches memory."""

import textwrap

import pytest
from child_python import run_python

pytestmark = pytest.mark.host

GPU_ADDRESS = 0x7E0000000000
CUDA_ARRAY = f"""
class CudaArray:
    def __init__(self, **fields):
        self.__cuda_array_interface__ = dict(
            data=({GPU_ADDRESS}, False), shape=(16, 4), typestr="<f2", version=3
        ) | fields
dev = fv.open("rec0")
"""


@pytest.fixture
def record(built, tmp_path):
    """Runs a program, and returns its output and a function that lists the calls of one verb."""

    def run(source, config="device rec0"):
        log = tmp_path / "calls"
        output = run_python(
            CUDA_ARRAY + textwrap.dedent(source),
            FLATVERBS_LIBIBVERBS=built("librecording_ibverbs.so"),
            RECORDING_CONFIG=config,
            RECORDING_LOG=log,
        )
        lines = [line.split() for line in log.read_text().splitlines()]
        return output, lambda verb: [
            dict(field.split("=", 1) for field in fields if "=" in field)
            for name, *fields in lines
            if name == verb
        ]

    return run


def test_a_cuda_array_is_registered_by_address_and_never_read(record):
    output, calls = record("""
        region = dev.register(CudaArray(strides=(8, 2)), remote="rw")
        left, right = connected_pair(dev)
        left.write(region[:8], region.remote[64:]).wait(10)
        left.send(region[:8]).wait(10)
        print(region.remote.address, len(region))
    """)
    assert output.split() == [str(GPU_ADDRESS), "128"]
    assert (calls("reg_mr")[0]["addr"], calls("reg_mr")[0]["length"]) == (str(GPU_ADDRESS), "128")


def test_a_gpu_tensor_is_registered_by_dlpack_and_never_read(record):
    output, calls = record(f"""
        import ctypes, numpy
        from flatverbs._tensors import _open

        class GpuTensor:
            def __dlpack__(self, **options):
                capsule = numpy.zeros(32, "f4").__dlpack__(**options)
                tensor, _ = _open(capsule)
                tensor.device_type, tensor.data, tensor.byte_offset = 2, {GPU_ADDRESS}, 256
                return capsule

        region = dev.register(GpuTensor())
        left, right = connected_pair(dev)
        left.send(region[:8]).wait(10)
        try:
            region.memory
        except fv.BadMemory as error:
            print(error)
    """)
    assert "GPU" in output
    first = calls("reg_mr")[0]
    assert (first["addr"], first["length"]) == (str(GPU_ADDRESS + 256), "128")


@pytest.mark.parametrize(
    ("fields", "config", "words"),
    [
        ("strides=(16, 2)", "device rec0", ["not contiguous"]),
        (f"data=({GPU_ADDRESS}, True)", "device rec0", ["read-only"]),
        ("", "device rec0; fail reg_mr 14", ["GPU", "peer", "dma-buf"]),
    ],
)
def test_unfit_gpu_memory_is_refused_by_name(record, fields, config, words):
    source = f"""
        try:
            dev.register(CudaArray({fields}), remote="w")
        except fv.Error as error:
            print(error)
    """
    output, _ = record(source, config)
    assert all(word in output for word in words), output


def test_a_dma_buf_reaches_the_driver_unchanged(record):
    output, calls = record("""
        print(dev.register_dmabuf(0, 8192, "w", offset=4096, iova=1 << 30).remote.address)
    """)
    [call] = calls("reg_dmabuf_mr")
    assert output.strip() == call["iova"] == str(1 << 30)
    assert (call["fd"], call["offset"], call["length"]) == ("0", "4096", "8192")


def test_a_partitions_key_reaches_the_queue_pair(record):
    source = """
        fv.open("rec0", pkey=0x42).connection()
        print([port.usable for port in fv.devices(pkey=0x8042)])
    """
    config = "port link=infiniband lid=7; gid 0 fe80::7 ib; pkeys 0x7fff 0x8042"
    output, calls = record(source, config)
    assert [call["pkey_index"] for call in calls("modify_qp")][-1] == "1"
    assert output.strip() == "[True, False]"
