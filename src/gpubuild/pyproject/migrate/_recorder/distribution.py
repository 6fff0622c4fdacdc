"""What setup() and setup.cfg say of the package, apart from its extensions."""

from __future__ import annotations

import os
from typing import Any

import setuptools

_METADATA = (
    *("name", "version", "description", "long_description", "long_description_content_type"),
    *("author", "author_email", "maintainer", "maintainer_email", "keywords", "classifiers"),
    *("license", "license_expression", "license_files", "url", "download_url", "project_urls"),
)
_OPTIONS = (
    *("python_requires", "install_requires", "extras_require", "entry_points", "scripts"),
    *("packages", "py_modules", "package_dir", "package_data", "exclude_package_data"),
    *("include_package_data", "data_files"),
)
# These would have setuptools fetch packages or ask git.
_LEFT_AS_GIVEN = ("setup_requires", "use_scm_version")
_WITHOUT_EFFECT = ("zip_safe", "platforms", "test_suite", "tests_require")


def describe(arguments: dict[str, Any]) -> dict[str, Any]:
    """The values as setuptools reads them, since it accepts most in several forms."""
    known = {key: value for key, value in arguments.items() if key in (*_METADATA, *_OPTIONS)}
    distribution: Any = setuptools.Distribution(known)
    if os.path.exists("setup.cfg"):
        distribution.parse_config_files(["setup.cfg"])
    values: dict[str, Any] = {key: getattr(distribution.metadata, key, None) for key in _METADATA}
    values |= {key: getattr(distribution, key, None) for key in _OPTIONS}
    values["setup_requires"] = arguments.get("setup_requires") or distribution.setup_requires
    scm = arguments.get("use_scm_version")
    values["use_scm_version"] = bool(scm)
    handled = (*known, *_LEFT_AS_GIVEN, *_WITHOUT_EFFECT)
    values["other_arguments"] = [key for key in arguments if key not in handled]
    if scm and scm is not True:
        values["other_arguments"].append("the options in use_scm_version")
    return {key: value for key, value in values.items() if value is not None}
