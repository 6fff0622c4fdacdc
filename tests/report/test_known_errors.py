"""The table of known errors. test_errors.py has the same messages from real compilers."""

import re

import pytest

from gpubuild.report.known_errors import RULES


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.sample[:40])
def test_a_rule_is_the_first_to_match_its_sample(rule):
    assert next(each for each in RULES if re.search(each.pattern, rule.sample, re.S)) is rule
