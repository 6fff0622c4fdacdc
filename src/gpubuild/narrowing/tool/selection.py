"""What the rule selects from torch's text, in a form that the next run of the narrower can reuse.

Indexing that text and applying the rule are most of the narrower's time. Their result depends only
on the text, and on which of its words other code spells. An edit seldom changes either.
"""

from __future__ import annotations

import hashlib
import json
import os
from typing import NamedTuple

from gpubuild.backends.host.markers import read_text, write_text
from gpubuild.narrowing.tool.cutting import Cut, cuts_for
from gpubuild.narrowing.tool.index import DeclarationIndex
from gpubuild.narrowing.tool.reachability import Reachability
from gpubuild.narrowing.tool.rule import KeepRule


class Question(NamedTuple):
    """All that decides a `Selection`. Each set needs only the words that `code` has too."""

    code: str  # torch's text, joined and masked
    foreign_words: set[str]
    standard_words: set[str]
    calling_words: set[str] | None  # the user's, if they decide which bodies stay
    for_device: bool

    def digest(self) -> str:
        sets = (self.foreign_words, self.standard_words, self.calling_words)
        text = json.dumps([sets, self.for_device], default=sorted) + self.code
        return hashlib.sha256(text.encode()).hexdigest()


class Selection(NamedTuple):
    """The outcome of `KeepRule`."""

    question: str  # its digest
    cuts: list[Cut]
    spelled_by_torch: list[str]
    open_namespaces: list[str]
    declarations: int  # at namespace scope, as are those that are `kept`
    kept: int
    emptied: int
    digest: str  # of the names of what stays


def _select(question: Question, digest: str) -> Selection:
    index, calling_words = DeclarationIndex(question.code), question.calling_words
    reachability = None if calling_words is None else Reachability(index, calling_words)
    rule = KeepRule(index, question.for_device, reachability)
    rule.run(question.foreign_words, question.standard_words)
    entries = sorted(f"{each.names}{each in rule.emptied}" for each in rule.kept)
    return Selection(
        digest,
        cuts_for(index, rule),
        sorted(rule.spelled_by_torch),
        sorted(rule.open_namespaces),
        declarations=len(index.declarations),
        kept=len([each for each in rule.kept if each.parent is None]),
        emptied=len(rule.emptied),
        digest=hashlib.sha256("".join(entries).encode()).hexdigest(),
    )


def select(question: Question, path: str | None) -> Selection:
    """Use the selection in the file `path` if it answers this question, or else replace it."""
    digest = question.digest()
    if path and os.path.exists(path) and (saved := read_text(path)):
        earlier = Selection(*json.loads(saved))
        if earlier.question == digest:
            return earlier._replace(cuts=[Cut(*each) for each in earlier.cuts])
    selection = _select(question, digest)
    if path:
        write_text(path, json.dumps(selection, separators=(",", ":")))
    return selection
