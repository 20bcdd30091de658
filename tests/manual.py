"""The manual's code blocks, and what the comments above them say.

<!-- file: PATH -->     the block is saved there
<!-- given: PATH ... --> these files or folders of the project are copied in first
<!-- exit: 1 0 -->      its commands end with these statuses, and any further ones with the last
<!-- needs: a GPU -->   it is not run
<!-- tested by: FILE --> another test runs it
"""

import re
from dataclasses import dataclass

from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN = {"sh", "console", "python"}
_BLOCK = re.compile(r"^((?: *<!-- [^\n]* -->\n)*)( *)```(\w*)\n(.*?)^\2```$", re.S | re.M)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    marks: dict

    def commands(self):
        """Each command, with the lines that it is shown to print."""
        if self.language == "sh":
            return [(self.text, [])]
        parts = [part.splitlines() for part in re.split(r"^\$ ", self.text, flags=re.M)[1:]]
        return [(lines[0], lines[1:]) for lines in parts]

    @property
    def is_followed(self):
        return self.language in RUN and not {"file", "needs", "tested by"} & set(self.marks)


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            text.count("\n", 0, found.start(3)) + 1,
            found[3],
            re.sub(f"^{found[2]}", "", found[4], flags=re.M),
            dict(re.findall(r"<!-- ([\w ]+): (.*) -->", found[1])),
        )
        for found in _BLOCK.finditer(text)
    ]


def first_missing(shown, output):
    """The first shown line that the output lacks, in that order. `...` stands for any text."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in shown:
        pattern = ".*".join(re.escape(part.strip()) for part in " ".join(line.split()).split("..."))
        if line.strip(" .") and not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None
