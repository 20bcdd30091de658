"""Each mistake is refused at its place, in words that say how to mend it."""

import pytest

import opspec
from support import error_of, program_of, spec_of

X = "inputs:\n  x: f32[2, 3]\n"
Y = "graph:\n  y: relu(x)\n"


def graph(expression):
    return f"{X}graph:\n  y: {expression}\n"


BOMB = "let:\n  a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 9)
)
DOUBLING = "let:\n  a0: '[1, 1]'\n" + "".join(
    f"  a{n}: '[a{n - 1}, a{n - 1}]'\n" for n in range(1, 30)
)
WIDE = "sweep:\n" + "".join(f"  v{n}: {list(range(10))}\n" for n in range(9))

MISTAKES = {
    "empty": ("", "1:1", "the file is empty"),
    "only comments": ("# nothing\n", "1:1", "the file is empty"),
    "a list": ("- a\n", "1:1", "the file must be a mapping"),
    "no graph": (X, "1:1", "needs a `graph`"),
    "unknown key": (
        X + Y + "ouputs: [y]\n",
        "5:1",
        "unknown key 'ouputs'; did you mean 'outputs'?",
    ),
    "duplicate key": (X + Y + "  y: exp(x)\n", "5:3", "duplicate key 'y'; it is also on line 4"),
    "tab": (X + "graph:\n\ty: relu(x)\n", "4:1", "indented with a tab"),
    "fence": ("```yaml\n" + X + Y + "```\n", "1:1", "Markdown code fence"),
    "two documents": (X + Y + "---\n" + Y, "6:1", "one YAML document"),
    "tag": (graph("!!python/object/apply:os.getcwd []"), "4:6", "tags such as"),
    "newer": ("version: 2\nfuture: 1\n" + Y, "1:10", "format version 2"),
    "colon": (graph("x[0: 1]"), "4:9", "put the whole expression in quotes"),
    "star": ("let:\n  s: [1, *rest]\n" + X + Y, "2:10", "put the whole expression in quotes"),
    "keyword name": ("inputs:\n  lambda: f32\n" + Y, "2:3", "'lambda' is a keyword"),
    "keyword used": (graph("x + lambda"), "4:", "'lambda' is a Python keyword"),
    "empty brackets": (graph("convert(x, f32[])"), "4:", "rank 0 is written f32, with no brackets"),
    "long word": (graph("x" * 199_000 + " +"), "4:", "invalid syntax"),
    "cycle": (
        X + "graph:\n  a: b + 1\n  b: a + 1\n",
        "4:6",
        "'b' is used before it is defined, on line 5",
    ),
    "itself": (graph("y + 1"), "4:6", "'y' is used before it is defined"),
    "let cycle": ("let:\n  a: b\n  b: a\n" + X + Y, "2:6", "'b' is used before it is defined"),
    "redefined": (X + "graph:\n  x: relu(x)\n", "4:3", "'x' is already defined"),
    "misspelt op": (graph("x + sigmiod(x)"), "4:10", "did you mean 'sigmoid'?"),
    "misspelt tensor": (
        "inputs:\n  image: f32\ngraph:\n  y: relu(imgae)\n",
        "4:11",
        "did you mean 'image'?",
    ),
    "misspelt attribute": (
        graph("softmax(x, axs=1)"),
        "4:6",
        "softmax 'y': has no argument 'axs'; did you mean 'axis'?",
    ),
    "misspelt choice": (graph("activation(x, mode=clampp)"), "4:25", "did you mean 'clamp'?"),
    "misspelt dtype": ("inputs:\n  x: f23[2]\n" + Y, "2:6", "unknown name 'f23'"),
    "misspelt output": (
        X + "graph:\n  result: relu(x)\noutputs: [reslt]\n",
        "5:11",
        "did you mean 'result'?",
    ),
    "misspelt pick": (
        X + Y + "levels:\n  a: {pick: pairwse}\n",
        "6:13",
        "did you mean 'pairwise'?",
    ),
    "tolerance dtype": (X + Y + "tolerance:\n  f33: {scale: 2}\n", "6:3", "'f33' is not a dtype"),
    "two rules": (X + Y + "tolerance:\n  f32: {scale: 2, atol: 1}\n", "6:8", "choose one of"),
    "shapes": (
        graph("x + transpose(x)"),
        "4:6",
        "add 'y': shapes must broadcast, got [2, 3] and [3, 2]",
    ),
    "value out of range": (
        "inputs:\n  x: full(u8[2], 300)\n" + Y,
        "2:6",
        "300 is not a value of u8",
    ),
    "count of values": (
        "inputs:\n  x: values(f32[3], [1, 2])\n" + Y,
        "2:6",
        "needs 3 values, got 2",
    ),
    "negative extent": ("inputs:\n  x: f32[-1]\n" + Y, "2:6", "got -1"),
    "expect's type": (
        X + Y + "expect:\n  y: full(f32[2], 0)\n",
        "6:6",
        "'y' is f32[2, 3], not f32[2]",
    ),
    "ragged row": ("sweep:\n  a, b: [[1, 2], [3]]\n" + X + Y, "2:18", "needs 2 values"),
    "not a list": ("sweep:\n  a: 3\n" + X + Y, "2:6", "must be a list, got 3"),
    "empty sweep": ("sweep:\n  a: [1]\nwhere: a > 1\n" + X + Y, "3:8", "nothing is tested"),
    "at a point": (
        "sweep:\n  a: [1, 0]\nwhere: 4 // a > 0\n" + X + Y,
        "3:8",
        "division by zero (with a=0)",
    ),
    "truth of a tensor": (graph("x if x > 0 else x"), "4:6", "use where"),
    "list as index": (graph("x[[0, 1]]"), "4:6", "use gather"),
    "import": (graph("__import__('os').getcwd()"), "4:6", "not part of the spec language"),
    "comprehension": (graph("'[n for n in x]'"), "4:7", "not part of the spec language"),
    "power tower": (graph("x * 9**9**9"), "4:10", "over the limit of 256 bits"),
    "shift": (graph("x * (1 << 10**9)"), "4:11", "over the limit of 256 bits"),
    "long list": (graph("len([0] * 10**10)"), "4:10", "over the limit of 500,000"),
    "long range": (graph("len(range(10**18))"), "4:10", "over 500,000 elements"),
    "doubling list": (DOUBLING + X + Y, "", "over the limit of 500,000"),
    "deep expression": (graph("-" * 5000 + "x"), "4:6", "nests deeper than the limit"),
    "deep YAML": ("let: " + "[" * 500 + "]" * 500, "1:", "nests deeper than the limit"),
    "alias bomb": (BOMB + X + Y, "", "over the limit of 100,000 YAML values"),
    "vast tensor": ("inputs:\n  x: f32[10**6, 10**6]\n" + Y, "2:6", "over the limit of"),
    "vast sweep": (WIDE + X + Y, "1:1", "1,000,000,000 points are over the limit"),
}


@pytest.mark.parametrize(("text", "place", "words"), MISTAKES.values(), ids=MISTAKES)
def test_mistake(text, place, words):
    message = error_of(text)
    assert message.startswith(f"spec.yaml:{place}")
    assert words in message


CLEAN = "sweep:\n  T: [f32]\nlet:\n  eps: 1e-5\ninputs:\n  x: T[2]\ngraph:\n  y: x + eps\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "---\n" + CLEAN.replace("\n", "  \n\n") + "---\n",
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("f32", "F32"),
        CLEAN.replace("f32", "float32"),
        CLEAN.replace("1e-5", "1.0E-5"),
        CLEAN.replace("x + eps", "|\n    x\n    + eps"),
        CLEAN + "constants:\noutputs:\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, saved):
    (tmp_path / "s.yaml").write_bytes(saved.encode())
    (case,) = opspec.load(tmp_path / "s.yaml").cases()
    assert case.variables == {"T": "f32", "eps": 1e-5}
    assert (case.inputs["x"] == program_of(CLEAN).inputs["x"]).all()


def test_scalars_are_read_as_yaml_1_2_reads_them():
    cases = spec_of("sweep:\n  v: [no, on, 010, 1e-5, -.inf, True]\n" + X + Y).cases()
    assert [case.swept["v"] for case in cases] == ["no", "on", 10, 1e-5, -float("inf"), True]


@pytest.mark.parametrize(
    ("content", "words"),
    [(CLEAN.encode("utf-16"), "not UTF-8"), (b"#" * (9 << 20), "over 8 MiB"), (b"a: \0", "U+0000")],
    ids=["utf-16", "large", "binary"],
)
def test_unreadable_file(tmp_path, content, words):
    (tmp_path / "s.yaml").write_bytes(content)
    with pytest.raises(opspec.SpecError) as caught:
        opspec.load(tmp_path / "s.yaml")
    assert "s.yaml:1:1: " in str(caught.value)
    assert words in str(caught.value)
