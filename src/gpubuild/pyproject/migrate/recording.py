"""What a setup.py passed to setup(), and what it did on the way there."""

from __future__ import annotations

from typing import Any

import msgspec


class RecordedExtension(msgspec.Struct):
    """The attributes of a `setuptools.Extension`."""

    name: str
    sources: list[str] = []
    include_dirs: list[str] = []
    define_macros: list[list[Any]] = []
    undef_macros: list[str] = []
    libraries: list[str] = []
    library_dirs: list[str] = []
    runtime_library_dirs: list[str] = []
    extra_objects: list[str] = []
    extra_compile_args: list[str] | dict[str, list[str]] = []
    extra_link_args: list[str] = []
    export_symbols: list[str] = []
    optional: Any = False
    py_limited_api: Any = False
    torch_kind: str | None = None  # which of torch's helpers made it
    device_link: list[str] = []

    def flags_for(self, tool: str) -> list[str]:
        """A plain list goes to every compiler."""
        given = self.extra_compile_args
        if isinstance(given, dict):
            return given.get(tool, [])
        return [] if tool == "nvcc_dlink" else given


Lines = str | list[str]  # setuptools takes a text of several lines for a list


class RecordedPackage(msgspec.Struct):
    """The rest of what setup() and setup.cfg say, under setuptools' names."""

    name: str = ""
    version: str = ""
    description: str = ""
    long_description: str = ""
    long_description_content_type: str = ""
    author: Lines = ""
    author_email: Lines = ""
    maintainer: Lines = ""
    maintainer_email: Lines = ""
    keywords: list[str] = []
    classifiers: list[str] = []
    license: str = ""
    license_expression: str = ""
    license_files: Lines = []
    url: str = ""
    download_url: str = ""
    project_urls: dict[str, str] = {}
    python_requires: str = ""
    install_requires: Lines = []
    extras_require: dict[str, Lines] = {}
    setup_requires: Lines = []
    entry_points: str | dict[str, Lines] = {}
    scripts: list[str] = []
    packages: list[str] | None = None
    py_modules: list[str] = []
    package_dir: dict[str, str] = {}
    package_data: dict[str, list[str]] = {}
    exclude_package_data: dict[str, list[str]] = {}
    include_package_data: Any = None
    data_files: list[str | tuple[str, list[str]]] = []
    use_scm_version: bool = False
    other_arguments: list[str] = []


class Recording(msgspec.Struct):
    """What `_recorder` saw while the script ran."""

    root: str
    extensions: list[RecordedExtension]
    ext_package: str | None
    package: RecordedPackage
    commands: dict[str, str]  # commands that the project customises, and their classes
    plain_names: bool
    uses_ninja: bool
    line: int  # where setup.py stopped
    reads: dict[str, str]  # variables, and the files that read them
    sets: dict[str, str]
    runs: dict[str, bool]
    writes: dict[str, bool]
    actions: list[str]  # what a trial run may do too
    replaced: list[str]  # names in torch's builder
    nvcc_removed: list[str]  # edits of its COMMON_NVCC_FLAGS
    nvcc_added: list[str]
    asked_capability: bool = False
