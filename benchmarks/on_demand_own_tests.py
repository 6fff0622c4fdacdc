"""Runs a sample of a built project's own tests, from its folder.

    on_demand_own_tests.py FILE COUNT FUNCTION... [PARAMETER=VALUE...]

pytest would take minutes only to collect flash-attn's half a million cases. So this draws COUNT
cases from the parameters of the functions, and runs them in a few processes.
"""

from __future__ import annotations

import collections
import importlib.util
import multiprocessing
import os
import random
import sys
import traceback

import pytest


def run_case(file: str, name: str, seed: int, fixed: list[str]) -> str:
    sys.path.insert(0, os.getcwd())
    spec = importlib.util.spec_from_file_location("own_tests", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function, chance = getattr(module, name), random.Random(seed)
    for _ in range(20):  # until a case that the test does not skip
        arguments = {}
        for mark in getattr(function, "pytestmark", ()):
            if mark.name == "parametrize":
                names = mark.args[0].replace(",", " ").split()
                values = chance.choice(list(mark.args[1]))
                arguments |= dict(zip(names, values if len(names) > 1 else [values], strict=True))
        settings = (word.split("=") for word in fixed)
        arguments |= {key: eval(value, vars(module)) for key, value in settings if key in arguments}
        try:
            function(**arguments)
        except pytest.skip.Exception:
            continue
        except Exception:
            print(f"FAILED {name} {arguments}\n{traceback.format_exc(-2)}", file=sys.stderr)
            return "failed"
        print(f"passed {name} {arguments}", file=sys.stderr)
        return "passed"
    return "skipped"


def main(file: str, count: str, *words: str) -> None:
    names, fixed = [w for w in words if "=" not in w], [w for w in words if "=" in w]
    cases = [(file, names[seed % len(names)], seed, fixed) for seed in range(int(count))]
    with multiprocessing.get_context("spawn").Pool(min(len(cases), 12)) as pool:
        outcomes = collections.Counter(pool.starmap(run_case, cases, chunksize=1))
    print(", ".join(f"{number} {outcome}" for outcome, number in outcomes.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
