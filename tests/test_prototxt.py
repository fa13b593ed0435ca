import math
import struct
import tracemalloc

import pytest
from google.protobuf import text_format
from hypothesis import given, settings, strategies as st

from caffe_core import CaffeError, FileError, Message, Params, bind, format_prototxt, parse_prototxt
from caffe_core.formats import prototxt
from caffe_core.formats.definition import InlineBlob
from caffe_core.formats.wire import BlobProto, message_classes
from tests.building import feed, layer, net_of


class Leaf(Params):
    whole: list[int] = []
    real: list[float] = []
    truth: list[bool] = []
    text: list[str] = []


class Tree(Leaf):
    leaf: list[Leaf] = []


SCALARS = {"whole": (1, "int64[]"), "real": (2, "double[]"), "truth": (3, "bool[]"), "text": (4, "string[]")}
TreeProto = message_classes({"Leaf": SCALARS, "Tree": {**SCALARS, "leaf": (5, "Leaf[]")}})["Tree"]

GAPS = st.sampled_from([" ", "\n", "\t ", ' # a "comment" {\n'])
CHARACTERS = st.characters(codec="utf-8", categories=["L", "N", "P", "S"], exclude_characters="\"'\\")
ESCAPES = st.sampled_from([" ", r"\n", r"\\", r"\"", r"\'", r"\101", r"\x41 ", r"\303\251", r"\u00e9", r"\t"])
STRINGS = st.builds(
    lambda mark, parts: mark + "".join(parts) + mark, st.sampled_from("\"'"), st.lists(CHARACTERS | ESCAPES, max_size=5)
)
LITERALS = {
    "whole": st.builds(str.format, st.sampled_from(["{}", "-{}", "0x{:X}", "-0x{:x}", "0{:o}"]), st.integers(0, 2**62)),
    "real": st.builds(str.format, st.sampled_from(["{}", "{:e}", "{:E}f", "{:.2f}F"]), st.floats(-1e30, 1e30))
    | st.sampled_from(["3", ".5", "5.", "1.f", "-.5e1", "inf", "-Infinity", "1e+3"]),
    "truth": st.sampled_from(["true", "True", "t", "1", "false", "False", "f", "0"]),
    "text": st.lists(STRINGS, min_size=1, max_size=2).map(" ".join),
}


@st.composite
def documents(draw, nested=True):
    entries = []
    for name in draw(st.lists(st.sampled_from([*LITERALS, *["leaf"] * nested]), max_size=5)):
        if name == "leaf":
            opener, closer = draw(st.sampled_from(["{}", "<>"]))
            value = draw(st.sampled_from([":", ""])) + opener + draw(documents(nested=False)) + closer
        elif draw(st.booleans()):
            value = f":[{', '.join(draw(st.lists(LITERALS[name], max_size=3)))}]"
        else:
            value = ":" + draw(GAPS) + draw(LITERALS[name])
        entries.append(name + draw(GAPS) + value + draw(st.sampled_from(["", ",", ";"])) + draw(GAPS))
    return "".join(entries)


def as_dict(proto):
    return {name: list(getattr(proto, name)) for name in SCALARS}


def without_lines(message):
    return [
        (name, without_lines(value) if isinstance(value, Message) else (type(value), value))
        for name, value, _ in message.entries
    ]


@settings(max_examples=150)
@given(documents())
def test_reads_what_protobuf_reads_and_writes_it_back(text):
    proto, message = text_format.Parse(text, TreeProto()), parse_prototxt(text)
    assert bind(Tree, message).model_dump() == as_dict(proto) | {"leaf": list(map(as_dict, proto.leaf))}
    written = format_prototxt(message)
    assert without_lines(parse_prototxt(written)) == without_lines(message)
    assert text_format.Parse(written, TreeProto()) == proto


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"{}<>[]:,;'\"\\#-. \n\0é", *SCALARS, "leaf", "1", "0x", "e9", "\\U9", "\udcff"])))
def test_any_text_is_read_or_refused_with_its_line(tokens):
    text = "".join(tokens)
    try:
        bind(Tree, parse_prototxt(text, "file"))
    except CaffeError as error:
        assert all(1 <= problem.place.line <= text.count("\n") + 1 for problem in error.problems)  # noqa: PT017


def test_each_entry_knows_its_line():
    message = parse_prototxt('# one\nleaf {\n  text: "a"\n\n  whole: [1,\n2]\n}\ntruth: t')
    assert [entry.line for entry in message.entries] == [2, 8]
    assert [entry.line for entry in message.blocks("leaf")[0].entries] == [3, 5, 6]


def test_a_float_beyond_fp32_is_infinite_as_in_caffe():
    (largest,) = struct.unpack("f", b"\xff\xff\x7f\x7f")
    assert bind(Leaf, parse_prototxt(f"real: [{largest}, -1e39]")).real == [largest, -math.inf]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("whole: 08", 'whole must be a whole number, not "08"'),
        ("whole: " + "9" * 5000, "whole must be a whole number"),
        ('real: "0.5"', "real is not a string"),
        ("real: 0x10", 'real must be a number, not "0x10"'),
        ("truth: yes", 'truth must be true or false, not "yes"'),
        ("leaf: 3", r"leaf is a block; write leaf \{"),
        ("text { }", "text is not a block"),
        (r'text: "C:\Users\me"', r"bad escape; write a backslash as \\\\"),
        ('text: "open', "a string has no closing quote on its line"),
        ("whole = 3", "a field is written as name: value"),
        ("leaf { >", 'found ">"'),
        ("whole:", "found the end of the file"),
        ("real: 1/255", "one plain number"),
        ("real: +1", "without a plus sign"),
        ("// real: 1", "a comment starts with #"),
        ("<<<<<<< HEAD", "a merge conflict"),
        ('text "a"', 'after "text", found the string "a"'),
        ("leaf { } }", 'this "}" closes nothing'),
        ("whole: [1 2]", 'expected "," or "]", found "2"'),
        ("whole: [1,]", 'expected a value for "whole", found "]"'),
        (r'text: "\400"', "bad escape"),
        (r'text: "\UFFFFFFFF"', "bad escape"),
        (r'text: "\303"', "the string is not UTF-8"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(CaffeError, match=f"^file:2: .*{message}"):
        bind(Tree, parse_prototxt("\n" + text, "file"))


def test_nesting_is_allowed_to_100_deep():
    assert parse_prototxt("a {" * 100 + "}" * 100).entries[0].name == "a"
    with pytest.raises(FileError, match='nested over 100 deep; is "a" on line 1 never closed'):
        parse_prototxt("a {" * 101 + "}" * 101)


def test_too_many_layers_are_refused_before_the_rest_is_read():
    with pytest.raises(FileError, match="file:100001: the net has more layers than the limit of 100,000"):
        parse_prototxt("layer {}\n" * 100_001 + "} not read", "file")


def test_adjacent_strings_join_as_bytes_across_comments():
    assert (
        parse_prototxt(r"""text: "\303" # a "comment"
        '\251\?\7\xA'""").text("text")
        == "é?\a\n"
    )


@pytest.mark.parametrize("text", ["dim: [" + "1, " * 101, "dim: 1 " * 101, "a { }" * 101], ids=lambda text: text[:6])
def test_too_many_fields_are_refused_before_the_rest_is_read(text, monkeypatch):
    monkeypatch.setattr(prototxt, "MOST_FIELDS_IN_A_BLOCK", 100)
    with pytest.raises(FileError, match=r"file:2: at .*, a block has more fields than the limit of 100$"):
        parse_prototxt(f"shape {{\n{text} = not read", "file")


def test_fields_count_towards_the_limit_across_blocks(monkeypatch):
    monkeypatch.setattr(prototxt, "MOST_FIELDS", 1000)
    assert len(parse_prototxt("a { b: [1, 2, 3] }" * 250).entries) == 250
    with pytest.raises(FileError, match="the text has more fields than the limit of 1,000"):
        parse_prototxt("a { b: [1, 2, 3] }" * 251)


def inline_blob(text):
    return parse_prototxt(f"layer {{ blobs {{ {text} }} }}", "file").blocks("layer")[0].blocks("blobs")[0]


@st.composite
def blob_texts(draw):
    entries = []
    for name in draw(st.lists(st.sampled_from(["data", "data", "diff"]), max_size=8)):
        listed = st.lists(st.builds("{}{}".format, LITERALS["real"], GAPS), max_size=4).map(",".join).map("[{}]".format)
        parts = (GAPS, st.just(":"), LITERALS["real"] | listed, st.sampled_from(["", ",", ";"]), GAPS)
        entries.append(name + "".join(map(draw, parts)))
    return "".join(entries)


@settings(max_examples=100)
@given(blob_texts())
def test_an_inline_blob_s_runs_of_numbers_are_read_as_protobuf_reads_them(text):
    proto, message = text_format.Parse(text, BlobProto()), inline_blob(text)
    blob = bind(InlineBlob, message)
    assert (list(blob.data), list(blob.diff)) == (list(proto.data), list(proto.diff))
    assert text_format.Parse(format_prototxt(message), BlobProto()) == proto


@pytest.mark.parametrize("text", ["data: [0,\n1,\n08, 2]", "data: 0\ndata: 1\ndata: 1e\ndata: 2"])
def test_a_mistake_in_a_run_of_numbers_is_placed_on_its_line(text):
    with pytest.raises(CaffeError, match=r'^file:3: data must be a number, not "(08|1e)"'):
        bind(InlineBlob, inline_blob(text))


@pytest.mark.parametrize(("separator", "form"), [(",", "data: [{}]"), ("\ndata: ", "data: {}")], ids=["list", "lines"])
def test_a_large_inline_blob_is_past_no_limit_and_takes_a_few_bytes_a_value(separator, form):
    values = [index % 7 for index in range(300_000)]
    blobs = f"blobs {{ shape {{ dim: [1, {len(values)}] }} {form.format(separator.join(map(str, values)))} }}"
    block = "inner_product_param { num_output: 1 bias_term: false }"
    net = net_of(feed("x", 1, len(values)), layer("InnerProduct", "fc", "x", settings=block + blobs))
    assert net.params["fc"][0].data.tolist() == [values]

    tracemalloc.start()
    inline_blob(blobs.removeprefix("blobs {").removesuffix("}"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(blobs)


def test_a_value_where_an_old_format_has_a_block_is_not_dropped():
    with pytest.raises(CaffeError, match=r"net.prototxt:2: transform_param is a block"):
        net_of('layers { type: RELU bottom: "x" top: "y"', "transform_param: 3 }")
