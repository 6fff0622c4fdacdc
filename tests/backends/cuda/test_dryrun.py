"""The reader of nvcc's dry run, held against a real shell and a real nvcc."""

import re
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpubuild.backends.cuda.dryrun import NvccRefused, dry_run, parse_listing
from gpubuild.flags.shell import split_words

pytestmark = pytest.mark.usefixtures("no_named_toolkit")

seeded = settings(deadline=None, derandomize=True, database=None)
WORD = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
AWKWARD = st.text("a \"'\\$`,\u00e9\u00a0\u3000", max_size=8)


def as_nvcc_quotes(word):
    return '"' + re.sub(r'([$`"\\])', r"\\\1", word) + '"'


@seeded
@given(st.lists(st.tuples(WORD | AWKWARD, st.sampled_from([as_nvcc_quotes, shlex.quote]))))
def test_quoted_words_come_back(pairs):
    line = " ".join(quote(word) for word, quote in pairs)
    assert split_words(line) == [word for word, _ in pairs]


@settings(seeded, max_examples=200)
@given(st.text("ab \t\"'\\,=\u00e9\u00a0\u3000", max_size=12))
def test_splitting_agrees_with_the_shell(line):
    line += "."  # a shell keeps a last backslash, which nvcc never writes
    shell = subprocess.run(["sh", "-c", f"printf '%s\\0' {line}"], capture_output=True)
    if shell.returncode:
        with pytest.raises(ValueError, match="unbalanced"):
            split_words(line)
    else:
        assert split_words(line) == shell.stdout.decode().split("\0")[:-1]


LINE = WORD.filter(lambda text: "\n" not in text)


@seeded
@given(
    st.dictionaries(st.from_regex(r"[A-Z_]{1,8}", fullmatch=True), LINE),
    st.lists(LINE.map("tool {}".format)),
    LINE.map("warning: {}".format),
)
def test_a_listing_keeps_its_variables_and_commands_apart(variables, commands, noise):
    lines = [*(f"{name}={value}" for name, value in variables.items()), *commands]
    listing = parse_listing("".join(f"#$ {line}\n{noise}\n" for line in lines))
    assert (listing.variables, listing.commands) == (variables, commands)


def test_a_real_listing_through_a_compiler_with_an_awkward_path(toolkit, machine, tmp_path):
    compiler = tmp_path / "my $(tools)" / "g++"
    compiler.parent.mkdir()
    compiler.symlink_to(machine.host().program.path)
    listing = dry_run(toolkit.nvcc, str(compiler), ["-c", "-arch=sm_90"], toolkit.environment)
    tools = {split_words(line)[0].rpartition("/")[2] for line in listing.commands}
    assert {"cicc", "ptxas", "cudafe++", "fatbinary"} <= tools
    with pytest.raises(NvccRefused, match="no-such-flag"):
        dry_run(toolkit.nvcc, str(compiler), ["--no-such-flag"], toolkit.environment)
