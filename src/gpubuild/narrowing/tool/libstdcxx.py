"""Leaves out the components of libstdc++ that torch included and no remaining code names.

A component, such as `<regex>` or `<valarray>`, is a group of headers that stay or go together.
Each one listed here holds only types, functions that take those types, and functions with names
of their own. Code that spells none of its names cannot choose one of its overloads. So if a
component is needed after all, the compile fails and no call can resolve differently.
"""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from gpubuild.backends.host.lexing import written_words
from gpubuild.narrowing.tool.origins import Origins, text_of, words_of
from gpubuild.narrowing.tool.preprocessed import Inclusion

# Every source that uses libstdc++ includes this header, and libc++ has none of this name.
_CONFIG_HEADER = "bits/c++config.h"


class _Component(NamedTuple):
    """The first three fields are verbose regular expressions, which must match in full."""

    # Its headers, by their paths below the library's folder.
    files: str
    # The names that keep it, whichever code spells them.
    names: str
    # More names that keep it, but only if the user's code spells them. Libraries mean something
    # else by these, or only declare them ahead. They are types and namespaces, so listing them
    # here only saves a compile that would fail.
    user_names: str = ""
    # A header that must be present, for a library in which `files` hold more than this component.
    only_with: str = ""


_COMPONENTS = (
    _Component(
        files="ranges",
        names=r"views::\w+ | ranges::(views | to | (?!enable_)\w+_view)",  # ranges::iota_view
        user_names="ranges | views",
    ),
    _Component(
        files=r"bits/ranges_(algo|uninitialized)\.h",
        names=r"shift_left | shift_right | views::\w+ | ranges::(?!enable_)\w+",  # ranges::sort
        user_names="ranges | views",
    ),
    _Component(files=r"pstl/(glue_\w+|execution)_defs\.h", names="execution | __pstl"),
    _Component(
        files=r"bits/specfun\.h | tr1/\w+\.tcc | tr1/special_function_util\.h",
        names=r"""
            ( (assoc_|sph_)?(laguerre|legendre) | (comp_)?ellint_[123] | beta | expint | hermite
            | riemann_zeta | cyl_bessel_[ijk] | sph_bessel | (cyl|sph)_neumann | airy_[ab]i
            | (conf_)?hyperg
            ) [fl]?         # for float or long double, as in cyl_bessel_jf
            | tr1
        """,
    ),
    _Component(
        files=r"""
            valarray
            | bits/( valarray_\w+\.(h|tcc) | (g?slice|mask|indirect)_array\.h | gslice\.h )
        """,
        names="(g?slice|mask|indirect)_array | gslice",
        user_names="valarray | slice",
    ),
    _Component(
        files=r"iomanip | bits/quoted_string\.h",
        names="""
            set(w|fill|base|precision) | (re)?setiosflags | (get|put)_(money|time)
            | quoted | _Quoted_string
        """,
    ),
    _Component(
        files=r"bits/( locale_facets_nonio\.(h|tcc) | (time|messages)_members\.h )",
        names="""
            (time|money)_(get|put|base)(_byname)? | (moneypunct|messages)(_byname|_base)?
            | __timepunct
        """,
    ),
    _Component(
        files=r"bits/locale_conv\.h", names=r"w(string|buffer)_convert | __(do_)?str_codecvt\w*"
    ),
    # These are the calendar and the time zones. Durations and clocks are in `bits/chrono.h`.
    _Component(
        files=r"chrono | bits/chrono_io\.h",
        names=r"""
            year | month | weekday | (year|month)_\w+ | hh_mm_ss
            | (utc|tai|gps)_clock | clock_cast | time_zone
        """,
        user_names="chrono | chrono_literals | literals",
        only_with="bits/chrono.h",
    ),
    _Component(
        files=r"format | bits/unicode(-data)?\.h",
        names=r"v?format(_to|_to_n)? | formatter | \w*format_args",
    ),
    _Component(
        files="condition_variable",
        names=r"condition_variable(_any)? | cv_status | \w+_at_thread_exit\w*",
    ),
    _Component(
        files="future",
        names=r"(shared_)?future | future_\w+ | promise | packaged_task | async | launch",
    ),
    _Component(files="shared_mutex", names="shared_(timed_)?mutex | shared_lock"),
    _Component(files="bitset", names="bitset"),
    _Component(files=r"deque | bits/(stl_deque\.h|deque\.tcc)", names="deque"),
    _Component(files=r"queue | bits/stl_queue\.h", names="(priority_)?queue"),
    _Component(files=r"stack | bits/stl_stack\.h", names="stack"),
    _Component(files=r"list | bits/(stl_list\.h|list\.tcc)", names="list"),
    _Component(files=r"map | bits/stl_(multi)?map\.h", names="(multi)?map"),
    _Component(
        files=r"filesystem | bits/fs_(fwd|path|dir|ops)\.h",
        names=r"filesystem::\w+",
        user_names="filesystem",
    ),
    _Component(
        files=r"regex | bits/regex\w*\.(h|tcc)",
        names=r"\w*regex\w* | w?[cs](sub_)?match | match_results",  # regex_search, smatch
    ),
    _Component(
        files=r"random | bits/(opt_)?random\.(h|tcc)",
        names=r"""
            (?!uniform_int_)\w+_distribution        # uniform_int has a header of its own
            | \w+_engine | mt19937(_64)? | minstd_rand0? | ranlux\w+ | knuth_b
            | random_device | seed_seq | generate_canonical
        """,
    ),
)
# After one of these, code can name the library's contents without writing `std::`.
_OPENS_STD = re.compile(
    r"""
    namespace\ +                    # using namespace std::chrono;
    (?: \w+\ *=\ * )?               # namespace fs = std::filesystem;
    (?:::)? std\b [\w:]* \ *;
    """,
    re.VERBOSE,
)
# The first one or two names after `std::`, on one line.
_NAME_IN_STD = re.compile(
    r"""
    std (?<!cuda::std)              # libcu++ has a `std` of its own
    \ *::\ * (\w+)                  # std::ranges
    (?: \ *::\ * (\w+) )?           # ::sort
    """,
    re.VERBOSE,
)


def drop_unused_components(
    origins: Origins, foreign_words: set[str], user_words: set[str]
) -> set[str]:
    """Clear the files of the components that nothing needs. torch's headers must be cut already.

    Return the words that decided this: those of the library's files that stay, and the names
    that other libraries qualify with `std::`.
    """
    component_of = _components_by_header(set(origins.standard.values()))
    # A component leaves this map as soon as it is found to be needed.
    unused: dict[_Component, list[Inclusion]] = defaultdict(list)
    core_files = []
    for file, name in origins.standard.items():
        if name in component_of:
            unused[component_of[name]].append(file)
        elif not name.endswith("fwd.h"):  # Such a header names classes only to declare them.
            core_files.append(file)

    needed = {
        component
        for component, files in unused.items()
        if not all(map(origins.is_included_by_torch, files))
    }
    torch_text = text_of(origins.torch)
    if _OPENS_STD.search(torch_text):
        foreign_words = foreign_words | written_words(torch_text)
    needed |= _matching({each: each.names for each in unused}, foreign_words)
    needed |= _matching({each: _all_names(each) for each in unused}, user_words)

    words = words_of(core_files)
    for outer, inner in set(_NAME_IN_STD.findall(torch_text + text_of(origins.system))):
        words |= {outer, inner, f"{outer}::{inner}"}
    # One component can need another, as `<queue>` needs `<deque>`.
    while True:
        for component in needed:
            words |= words_of(unused.pop(component))
        needed = _matching({each: each.names for each in unused}, words)
        if not needed:
            break

    for files in unused.values():
        for file in files:
            file.clear()
    return words


def _components_by_header(headers: set[str]) -> dict[str, _Component]:
    """Map each of the library's headers that belongs to a component to that component."""
    if _CONFIG_HEADER not in headers:
        return {}
    return {
        header: component
        for component in _COMPONENTS
        if not component.only_with or component.only_with in headers
        for header in filter(re.compile(component.files, re.VERBOSE).fullmatch, headers)
    }


def _all_names(component: _Component) -> str:
    return f"{component.names}|{component.user_names}" if component.user_names else component.names


def _matching(patterns: dict[_Component, str], words: set[str]) -> set[_Component]:
    """Return the components whose pattern matches the whole of any word."""
    # One search through all the words is much quicker than one match for each word.
    text = f" {' '.join(words)} "
    return {
        component
        for component, pattern in patterns.items()
        if re.search(rf"\ (?:{pattern})\ ", text, re.VERBOSE)
    }
