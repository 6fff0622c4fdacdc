"""A few generated programs. `make test-generated` runs hundreds."""

from dataclasses import replace

import pytest

from generated.compare import Narrowed, Result, compare
from generated.programs import PROBE_END, generate
from generated.reference import find_compiler
from generated.summary import describe, summarise

SEEDS = (12, 34, 209)  # lookup through aliases; streaming; a header in a folder named c++


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    programs = [generate(seed) for seed in SEEDS]
    assert len({each.opening for each in programs}) == 1, "choose seeds that share one reference"
    root = tmp_path_factory.mktemp("generated")
    return {each.program.seed: each for each in compare(programs, find_compiler(), root, jobs=1)}


@pytest.mark.slow
@pytest.mark.xdist_group("generated programs")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_narrowed_program_means_the_same(results, seed):
    result = results[seed]
    assert not result.invalid and not result.differs, describe(result)
    assert not result.narrowed.fallback


def test_a_seed_always_gives_the_same_program_and_no_other_seed_does():
    programs = [generate(seed) for seed in range(300)]
    assert programs == [generate(seed) for seed in range(300)]
    texts = {each.listing().partition("\n")[2].replace(each.name, "p") for each in programs}
    assert len(texts) == len(programs)


def test_the_summary_tells_differences_from_fallbacks_and_invalid_programs():
    right, wrong = f"cpu{PROBE_END}", f"?{PROBE_END}"
    same = Result(generate(0), Narrowed(right, is_narrowed=True), right)
    different = replace(same, program=generate(1), narrowed=Narrowed(wrong, is_narrowed=True))
    fell_back = replace(same, program=generate(2), narrowed=Narrowed(right, reason="too new"))
    invalid = replace(same, program=generate(3), written="", invalid="error: no such member")
    lines = summarise([same, different, fell_back, invalid], asked=4).splitlines()
    assert {
        "differences: 1 (seeds 1)",
        "invalid: 1 (seeds 3)",
        "narrowed with no fallback: 2",
        "fallback in 1 (seeds 2): too new",
        "as written: ['cpu']",
        "narrowed:   ['?']",
    } <= set(lines)
