"""Text that can be written anywhere."""


def clean_text(text: str) -> str:
    """Escapes what UTF-8 cannot encode, which a file's name may hold."""
    return text.encode(errors="backslashreplace").decode()
