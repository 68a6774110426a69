from pathlib import Path

import pytest

from steeple import InputError
from steeple.spec.document import Document
from steeple.spec.yaml_text import dump, parse, read_text


def read(text):
    data = parse(text, document := Document(file="f.yaml"))
    document.raise_problems()
    return data


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "3e-4": 3e-4, "1E6": 1e6, "5_000_000": 5_000_000, "200k": 200_000, "1.1M": 1_100_000, "-.5": -0.5, "−2": -2,
        "010": 10, "0x10": 16, "!!float 1e6": 1e6, "!!float 2": 2.0, "!!str 2": "2", '"200k"': "200k", "5m": "5m",
        "no": "no", "on": "on", "1:30": "1:30", "2026-01-02": "2026-01-02", "it’s": "it’s", "'“a”'": "“a”",
        "TRUE": True, "false": False, "~": None, "": None, "[1e-3, {a: 2k}]": [1e-3, {"a": 2000}],
    }.items(),
)  # fmt: skip
def test_scalars(text, value):
    assert repr(read(f"key: {text}")["key"]) == repr(value)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_and_line_ends(encoding, newline):
    (path := Path("f.yaml")).write_bytes(f"a: é # ü{newline}b: 2{newline}".encode(encoding))
    assert parse(read_text(path), document := Document()) == {"a": "é", "b": 2}
    assert document.lines[("b",)] == 2


def test_another_encoding_is_harmless_in_a_comment_and_refused_in_a_value():
    (path := Path("f.yaml")).write_bytes("a: 1 # ü\n".encode("cp1252"))
    assert read(read_text(path)) == {"a": 1}
    path.write_bytes("a: 1\nb: 'ü'".encode("cp1252"))
    with pytest.raises(InputError, match=r"f\.yaml:2: b: .*Save the file as UTF-8"):
        read(read_text(path))


def test_anchors_and_merges_give_separate_copies_and_own_keys_win():
    data = read("a: &x {p: 1, q: [2]}\nb: {p: 3, <<: [*x, {q: 4, r: 5}]}\nc: *x")
    assert data["b"] == {"p": 3, "q": [2], "r": 5}
    assert data["c"] == data["a"]
    assert data["c"]["q"] is not data["a"]["q"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: a: is given twice, here and on line 1"),
        ("a: 1\nb: “x”", "f.yaml:2: b: has typographic quotes (“ ”)"),
        ("a: [‘x’, y]", "f.yaml:1: a.0: has typographic quotes (‘ ’)"),
        ("a: “x: y”", "f.yaml:1: has typographic quotes"),
        ("a:\n\xa0\xa0b: 1", "no-break space"),
        ("a:\n\tb: 1", "f.yaml:2: has a tab"),
        ("a: [1, 2\nb: 3", "starts on line 1"),
        ("a: !!python/object/apply:os.system [ls]", "only plain data"),
        ("a: {{b}}", "list or mapping as a key"),
        ("a: 1\n---\nb: 2", "another document"),
        ("a: *nothing", "undefined alias"),
        ("a: \x00\x01", "not YAML text"),
        ("a: &x [*x]", "more than 32 levels"),
        ("a: &x {<<: *x}", "more than 32 levels"),
        ("a: " + "[" * 50_000, "32 levels"),
    ],
    ids=lambda value: value[:20].encode("ascii", "ignore").decode().replace("\x00", ""),
)
def test_refusals(text, message):
    with pytest.raises(InputError) as caught:
        read(text)
    assert message in str(caught.value)


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_an_alias_bomb_is_refused(form):
    levels = [f"a{i}: &a{i} " + form.format(", ".join([f"*a{i - 1}"] * 9)) for i in range(1, 12)]
    with pytest.raises(InputError, match="more than 20,000 values"):
        read("\n".join(["a0: &a0 {x: 1}", *levels]))


def test_a_huge_file_is_refused_without_being_read():
    with (path := Path("huge.yaml")).open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(InputError, match="over the limit of 128 KiB"):
        read_text(path)


def test_what_is_dumped_reads_back_the_same():
    texts = ["200k", "1e3", "no", "null", "", "a: b", "“q”", "x\ny", "#", "f.py:A", "-", "a:", "C:\\x y"]
    data = {
        "texts": texts,
        "keys": dict.fromkeys(["1", "no"], 1),
        "numbers": [1e-9, 1e22, 3, None, True],
        4: [{"a": []}],
    }
    assert repr(read(dump(data))) == repr(data)
