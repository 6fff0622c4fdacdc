"""Results as text."""

import re
from collections import Counter

from generated.programs import PROBE_END

_COMMON_REASONS = 12


def verdict(result):
    if result.invalid:
        return "INVALID"
    if result.differs:
        return "DIFFERENT"
    return "same, after a fallback" if result.narrowed.fallback else "same"


def describe(result):
    """All that is needed to understand one invalid or different program."""
    lines = [f"==== seed {result.program.seed}: {verdict(result)}", result.program.listing()]
    if result.invalid:
        return "\n".join([*lines, f"The generator is at fault: {result.invalid}"])
    for label, output in (("as written", result.written), ("narrowed", result.narrowed.output)):
        lines.append(f"{label + ':':12}{output.removesuffix(PROBE_END).split(PROBE_END)}")
    lines += [f"differs in: {', '.join(kinds)}" for kinds in result.differing_kinds]
    return "\n".join([*lines, f"gpubuild:   {result.narrowed.reason}"])


def _seeds(results):
    return " ".join(str(each.program.seed) for each in results)


def summarise(results, asked):
    results = sorted(results, key=lambda each: each.program.seed)
    valid = [each for each in results if not each.invalid]
    invalid = [each for each in results if each.invalid]
    different = [each for each in valid if each.differs]
    fallbacks = {}
    for each in valid:
        if reason := re.sub(r"_p\d+[a-c]\d+", "", each.narrowed.fallback):
            fallbacks.setdefault(reason[:160], []).append(each)
    families = Counter(kinds[0] for each in different for kinds in each.differing_kinds)
    lines = [describe(each) for each in (*invalid, *different)]
    lines.append("==== summary")
    for reason, its in sorted(fallbacks.items(), key=lambda item: -len(item[1]))[:_COMMON_REASONS]:
        lines.append(f"fallback in {len(its)} (seeds {_seeds(its[:5])}): {reason}")
    lines += [f"different probes of the family {name}: {n}" for name, n in families.most_common()]
    lines += [
        f"programs: {len(results)} of {asked}, "
        f"with {sum(len(each.program.kinds) for each in results)} probes",
        f"narrowed with no fallback: {sum(not each.narrowed.fallback for each in valid)}",
        f"narrowed in the end: {sum(each.narrowed.is_narrowed for each in valid)}",
        f"invalid: {len(invalid)}" + (f" (seeds {_seeds(invalid)})" if invalid else ""),
        f"differences: {len(different)}" + (f" (seeds {_seeds(different)})" if different else ""),
    ]
    return "\n".join(lines)
