"""Records a release's names and formats into releases/NAME, which the tests then hold gpubuild to.

    make record-release CHECKOUT=path/to/the/release NAME=0.2.0

It needs Linux on x86-64, g++, CUDA 13's nvcc on PATH and the package index. Record a release once,
and leave its folder alone afterwards. Files may be added to project/, but those that are there
must not change, since the samples hold their digests.
"""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from compatibility import questions
from compatibility.harness import HERE, Project, read, unmet
from compatibility.schema import table_keys

# The samples hold absolute paths under checksums, so they are made where the paths say nothing.
NEUTRAL = Path("/tmp/gpubuild-release")
PYTHON = str(NEUTRAL / "venv/bin/python")


def require(condition, problem):
    if not condition:
        sys.exit(f"record: {problem}")


def _text(value, depth, indent=""):
    """JSON with one entry to a line, down to `depth`."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value)
    inner = indent + " "
    lines = [f"{inner}{json.dumps(k)}: {_text(v, depth - 1, inner)}" for k, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def save(path, value, depth=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else _text(value, depth) + "\n")


def install(checkout):
    source = NEUTRAL / "source"
    shutil.copytree(checkout / "src", source / "src", copy_function=shutil.copyfile)
    for name in ("pyproject.toml", "README.md"):
        shutil.copyfile(checkout / name, source / name)
    subprocess.run(["chmod", "-R", "u+w", source], check=True)
    subprocess.run([sys.executable, "-m", "venv", NEUTRAL / "venv"], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "-q", source, "fsspec"], check=True)


def project(name):
    made = Project(NEUTRAL / name, PYTHON)
    made.add_torch_libraries()
    return made


def record_names(out):
    found = project("names").describe(questions.NAMES)
    names = found["python"]
    for name, facts in names.items():
        require(facts, f"the release has no {name}")
        for listed in facts["value"] if name.endswith("__all__") else ():
            require(name.replace("__all__", listed) in names, f"add {listed} to questions.py")
    for name in questions.VARYING_NAMES:
        del names[name]["value"]
    save(out / "commands.json", found["commands"], depth=3)
    save(out / "python.json", names, depth=3)


def _every_key(keys, path=""):
    """A TOML value for `path` that uses every key below it."""
    below = [key for key in keys if key.rpartition(".")[0] == path]
    parts = path.split(".")
    if below and parts[-1] != "sources":
        pairs = [f"{key.rpartition('.')[2]} = {_every_key(keys, key)}" for key in below]
        if not path:
            return "\n".join(["[tool.gpubuild]", *pairs, ""])
        table = "{ " + ", ".join(pairs) + " }"
        return f"[{table}]" if keys[path]["forms"][0].get("type") == "array" else table
    values = questions.KEY_VALUES
    return json.dumps(
        values.get(".".join(parts[-2:])) or values[parts[-1]], separators=(", ", " = ")
    )


def record_table(checkout, out):
    """Also gives the case of a table that uses every key, with its control."""
    keys = table_keys(read(checkout / "docs/gpubuild.schema.json"))
    save(out / "table.json", keys)
    text = f'[project]\nname = "pkg"\n{_every_key(keys)}'
    for key in keys:
        require(re.search(rf'\b{key.rpartition(".")[2]}"? = ', text), f"no value for {key}")
    case = {"argv": ["build", "--dry-run"], "shows": questions.EVERY_KEY_SHOWS}
    return "every key of the table", case | {"files": {"pyproject.toml": text}}, case


def record_effects(checkout, out, *more):
    effects = [*questions.effects(), *more]
    cases = {name: case for name, case, _ in effects}
    controls = {name: control for name, _, control in effects}
    outcomes, without = project("effects").play(cases), project("controls").play(controls)
    wrong = []
    for name, case in cases.items():
        if problems := unmet(case, outcomes[name]):
            wrong.append(f"{name}: {problems} in {outcomes[name]}")
        if not unmet(case, without[name]):
            wrong.append(f"{name} passes without its setting, so it proves nothing")
    require(not wrong, "\n".join(wrong))
    docs = "".join(
        path.read_text() for path in [checkout / "README.md", *checkout.glob("docs/*.md")]
    )
    named = set(re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", docs))
    left = named - set(cases) - set(" ".join(questions.NO_CASE.values()).split())
    require(not left, f"the docs name variables that questions.py does not: {sorted(left)}")
    save(out / "effects.json", cases)


def record_outputs(out):
    for name, outcome in project("outputs").play(questions.OUTPUTS).items():
        case = questions.OUTPUTS[name]
        require(not unmet(case, outcome), f"{name}: {outcome}")
        text = outcome["kept" if "keep" in case else "stdout"]
        # doctor names the kernel's build, which says where the sample was made and nothing else.
        save(out / "outputs" / name, text.replace(platform.release(), "0.0"))
    save(out / "outputs.json", questions.OUTPUTS)


def record_stamp(out):
    work = project("stamp")
    work.gpubuild(*questions.STAMPED)
    save(out / "stamp/inspect.json", work.gpubuild("inspect", "answer.so", "--json").stdout)
    shutil.copy(work.root / "answer.so", out / "stamp")


def record_guard(out):
    work = project("guard")
    work.gpubuild("build")
    shutil.copytree(work.root / "pkg", out / "guard")


def _copy_cache(cache, destination):
    shutil.copytree(cache, destination, ignore=shutil.ignore_patterns("locks"))


def record_caches(out):
    work = project("caches")
    work.gpubuild("compile", "answer.cpp", "-o", "answer.so", "--remote-cache", work.root / "team")
    _copy_cache(work.cache, out / "cache")
    shutil.copytree(work.root / "team", out / "shared-cache")
    used = json.loads(work.gpubuild("cache", "info", "--json").stdout)
    return {"files": used["files"], "bytes": used["bytes"]}


def record_built_ahead(out):
    work = project("ahead")
    suffix = work.python("import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")
    for name, call in questions.BUILT_AHEAD.items():
        answer = work.jit(call, suffix)
        require(answer == "42", f"{name}: {answer}")
    # Loading needs only the libraries and the records that name them. The rest is megabytes.
    records = [
        path for path in work.cache.glob("v*/records/*/*") if b'"library"' in path.read_bytes()
    ]
    for path in [*records, *work.cache.glob("v*/jit/*/*.so")]:
        copy = out / "built-ahead" / path.relative_to(work.cache)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return {"ext_suffix": suffix, "calls": questions.BUILT_AHEAD}


def check_neutral(checkout, out):
    private = [os.fsencode(f"{path}/") for path in (checkout, HERE.parent.parent, Path.home())]
    for path in filter(Path.is_file, out.rglob("*")):
        found = [each for each in private if each in path.read_bytes()]
        require(not found, f"{path} names {found}: use a Python and a toolkit from outside them")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("name")
    arguments = parser.parse_args()
    checkout, destination = arguments.checkout, HERE / "releases" / arguments.name
    require(not destination.exists(), f"{destination} is recorded already")
    require(not NEUTRAL.exists(), f"{NEUTRAL} is in the way")
    os.environ.pop("PYTHONPATH", None)  # children must find the release, and no other gpubuild
    NEUTRAL.mkdir()
    try:
        out = NEUTRAL / "out"
        install(checkout)
        record_names(out)
        record_effects(checkout, out, record_table(checkout, out))
        record_outputs(out)
        record_stamp(out)
        record_guard(out)
        release = {"stamped": questions.STAMPED, "cache": record_caches(out)}
        save(out / "release.json", release | record_built_ahead(out), depth=2)
        check_neutral(checkout, out)
        shutil.copytree(out, destination)
    finally:
        shutil.rmtree(NEUTRAL)


if __name__ == "__main__":
    main()
