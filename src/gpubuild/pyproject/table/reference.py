"""The reference page and the JSON schema. `make reference` writes them into docs/."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import inspect as types

from gpubuild.model.limits import MAX_BYTES, MAX_OUTPUTS, MAX_SOURCES
from gpubuild.model.options import option_fields
from gpubuild.model.read_options import variable_name
from gpubuild.pyproject.table import schema
from gpubuild.pyproject.table.validate import alternatives

_INTRODUCTION = """\
# Configuration

<!-- Generated from model/settings.py and pyproject/table/schema.py by `make reference`. -->

The reference for the `[tool.gpubuild]` table. [Packaging](packaging.md) shows it in use, and
[gpubuild.schema.json](gpubuild.schema.json) describes it to editors.

```toml
[[tool.gpubuild.extensions]]
name = "mypkg._C"
binding = "torch"
sources = ["csrc/**/*.cpp"]
exclude = ["csrc/**/tests/**"]
openmp = true

[tool.gpubuild.extensions.cuda]
sources = ["csrc/**/*.cu", { path = "csrc/hopper/*.cu", archs = "9.0a" }]
fast-math = true
max-registers = 32
```

A single item may stand for a list of one. Architectures may be text, numbers or a list of either.
An unknown key, a wrong type or a glob that matches nothing stops the build before any compile.
"""
# Each with the table whose keys it shares, which are not listed again.
_SECTIONS = (
    ("`[tool.gpubuild]`", schema.Table, None),
    ("`[[tool.gpubuild.extensions]]`", schema.ExtensionTable, None),
    ("Every back end's section, `cpu` too", schema.BackendTable, None),
    ("The `cuda`, `hip`, `sycl` and `metal` sections", schema.DeviceTable, schema.BackendTable),
    ("The `cuda` section", schema.CudaTable, schema.DeviceTable),
    ("`[[tool.gpubuild.extensions.when]]`", schema.WhenTable, schema.WhenTable.__base__),
    ("Source tables", schema.SourceTable, None),
    ("`[[tool.gpubuild.kernels]]`", schema.KernelTable, None),
    ("`[tool.gpubuild.matrix]`", schema.MatrixTable, None),
    ("Exclusions", schema.ExclusionTable, None),
)
_NAMES = {
    types.BoolType: "boolean",
    types.IntType: "integer",
    types.FloatType: "number",
    types.StrType: "string",
    types.Metadata: "string",
    types.StructType: "table",
    types.VarTupleType: "list",
}


def _type_name(kind: types.Type) -> str:
    if isinstance(kind, types.LiteralType):
        return ", ".join(f"`{json.dumps(value)}`" for value in kind.values)
    return _NAMES[type(kind)]


def _rows(table: type[msgspec.Struct], shared: type[msgspec.Struct] | None) -> Iterator[str]:
    info = types.type_info(table)
    assert isinstance(info, types.StructType)
    for field in info.fields:
        if shared and field.name in shared.__struct_fields__:
            continue
        assert isinstance(field.type, types.Metadata)
        kind = " or ".join(map(_type_name, alternatives(field.type)))
        default = "required" if field.required else f"`{json.dumps(field.default)}`"
        default = "" if field.default in (None, ()) else default
        meaning = (field.type.extra_json_schema or {})["description"]
        yield f"| `{field.encode_name}` | {kind} | {default} | {meaning} |"


def _option_rows() -> Iterator[str]:
    for option in option_fields():
        value = option.metadata.get("metavar", "1")
        setting = f"{option.name.replace('_', '-')}={value}"
        yield f"| `{setting}` | `{variable_name(option.name)}` | {option.metadata['help']} |"
    for name, verb in (("enable", "Require"), ("disable", "Skip")):
        yield f"| `{name}=NAMES` | `{variable_name(name)}` | {verb} these extensions, or `all`. |"


def reference_page() -> str:
    lines = [_INTRODUCTION]
    for title, table, shared in _SECTIONS:
        lines += [f"## {title}", "", table.__doc__ or "", ""]
        lines += ["| key | type | default | meaning |", "| --- | --- | --- | --- |"]
        lines += [*_rows(table, shared), ""]
    lines += ["## Settings for installers", ""]
    lines += ["`pip install . -C arch=9.0`. A setting beats its variable.", ""]
    lines += ["| `-C` | variable | meaning |", "| --- | --- | --- |", *_option_rows(), ""]
    lines += ["## Limits", "", "| what | at most |", "| --- | --- |"]
    lines += [
        f"| size of pyproject.toml | {MAX_BYTES >> 20} MiB |",
        f"| extensions and kernel files | {MAX_OUTPUTS:,} |",
        f"| sources in one build | {MAX_SOURCES:,} |",
    ]
    return "\n".join([*lines, ""])


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | msgspec.json.schema(schema.Table), indent=2) + "\n"


def generated_files() -> dict[str, str]:
    return {"configuration.md": reference_page(), "gpubuild.schema.json": json_schema()}


if __name__ == "__main__":
    for name, text in generated_files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
