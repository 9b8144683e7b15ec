import json

import pytest

import flatverbs as fv

pytestmark = pytest.mark.host

FORMATS = ["native", "async-rdma", "pingpong", "py-ibverbs"]


@pytest.fixture(scope="module")
def golden(root):
    return json.loads((root / "tests/vectors/wire.json").read_text())["endpoints"][0]


def test_json_has_the_fields_and_the_text(command, golden):
    assert command("endpoint", golden["text"], "--json").json == golden["fields"] | {
        "text": golden["text"]
    }


@pytest.mark.parametrize("options", [[], ["--json"], ["--to", "text"], ["--to", "native"]])
def test_what_it_prints_can_be_read_again(command, golden, options):
    printed = command("endpoint", golden["text"], *options).out
    assert command("endpoint", printed, "--to", "text").out == golden["text"] + "\n"


@pytest.mark.parametrize("to", ["text", *FORMATS])
def test_its_json_is_read_by_from_json_and_by_parse(command, golden, to):
    printed = command("endpoint", golden["text"], "--json", "--to", to).out
    expected = fv.Endpoint(**golden["fields"])
    assert fv.Endpoint.from_json(printed) == fv.Endpoint.parse(printed) == expected


def test_unquoted_words_are_one_text(command):
    words = [
        "local",
        "address:",
        "LID",
        "0x000c,",
        "QPN",
        "0x0004d2,",
        "PSN",
        "0x000001,",
        "GID",
        "::",
    ]
    assert (
        "qp_num        1234 (0x0004d2)\nlid           12 (0x000c)\n"
        in command("endpoint", *words).out
    )


@pytest.mark.parametrize("format", FORMATS)
def test_formats_convert_both_ways(command, golden, tmp_path, format):
    assert command("endpoint", golden["text"], "--to", format).out == golden[format] + "\n"
    raw = bytes.fromhex(golden[format])
    texts = raw.hex() + "\r\n", raw.hex(" ").upper(), ", ".join(f"{byte:#04x}" for byte in raw)
    for content in (raw, *map(str.encode, texts), texts[0].encode("utf-16")):
        (tmp_path / "in").write_bytes(content)
        read = command("endpoint", "-f", tmp_path / "in", "--from", format, "--json").json
        assert (read["qp_num"], read["gid"]) == (18, "::ffff:192.0.2.10")


def test_the_pingpong_format_may_lack_its_nul(command, golden):
    text = bytes.fromhex(golden["pingpong"]).decode().rstrip("\0")
    assert command("endpoint", text, "--from", "pingpong", "--json").json["qp_num"] == 18


def test_bytes_pass_through_pipes_unchanged(process, golden):
    done = process("endpoint", "--to", "async-rdma", "--raw", input=bytes.fromhex(golden["native"]))
    assert done.stdout.hex() == golden["async-rdma"]


def test_a_file_in_a_legacy_encoding_is_refused_with_the_remedy(command, tmp_path):
    (tmp_path / "in").write_text("qpn=1\xa0lid=2", encoding="cp1252")
    result = command("endpoint", "-f", tmp_path / "in")
    assert (result.status, "save it as UTF-8" in result.err) == (2, True)


def test_a_file_from_powershell_is_read(command, golden, tmp_path):
    (tmp_path / "in").write_text(golden["text"] + "\r\n", encoding="utf-16")
    assert command("endpoint", "-f", tmp_path / "in", "--json").json["text"] == golden["text"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-f", "/dev/zero"], "64 KiB"),
        (["qpn=1 lid=1 psn=5", "--to", "async-rdma"], "PSN"),
        (["1200", "--from", "async-rdma"], "2 bytes instead of 22"),
        (["-f", "/dev/zero", "--from", "async-rdma"], "64 KiB"),
        # In decimal, with as many digits as the format has in hexadecimal.
        (
            [
                "210,144,0,0,1,0,254,128,0,0,0,0,0,0,200,200,94,255,254,100,183,11",
                "--from",
                "async-rdma",
            ],
            "async-rdma",
        ),
        (["hello", "--from", "py-ibverbs"], "py-ibverbs"),
    ],
)
def test_what_cannot_be_read_or_converted_exits_with_2(command, arguments, words):
    result = command("endpoint", *arguments)
    assert (result.status, result.out) == (2, "")
    assert words in result.err
