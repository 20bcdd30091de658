import pytest

from opspec.base.sizes import format_size, parse_size
from opspec.errors import OpspecError


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("8", 8),
        ("8b", 8),
        ("512M", 1 << 29),
        ("2mb", 1 << 21),
        (" 1.5 GiB ", 3 << 29),
        ("1Ki", 1024),
    ],
)
def test_units_are_powers_of_two(text, count):
    assert parse_size(text, "--size") == count


@pytest.mark.parametrize("text", ["", "-5", "1,5G", "8G more", "8 bit", "1e3", "9" * 400 + "G"])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(OpspecError, match="--size must be a size such as"):
        parse_size(text, "--size")


def test_sizes_are_shown_in_the_largest_unit():
    assert [format_size(n) for n in (8, 1536, 5 << 30)] == ["8 bytes", "1.5 KiB", "5.0 GiB"]
