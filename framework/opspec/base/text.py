"""Text that can be written anywhere."""


def clean_text(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()
