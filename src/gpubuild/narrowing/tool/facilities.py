"""Leaves out the parts of libstdc++ that torch included and no remaining code names.

A facility holds types, and functions that either take those types or have names of their own.
Without its names nothing can choose one of its overloads, so a miss can only fail to compile.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from gpubuild.narrowing.tool.lexing import written_words
from gpubuild.narrowing.tool.origins import Origins
from gpubuild.narrowing.tool.unit import File

_OF_LIBSTDCXX = "bits/c++config.h"


class Facility:
    """The files are below the library's folder. All but `beside` are patterns.

    `names` keep it wherever they are spelled. `users_names` only spare a failed compile: they are
    types and namespaces, by which the libraries mean something else or which they declare ahead.
    Without the file `beside`, the facility's files hold more than this.
    """

    def __init__(self, files: str, names: str, users_names: str = "", beside: str = "") -> None:
        self.files, self.names, self.beside = files, names, beside
        self.users_names = f"{names}|{users_names}" if users_names else names


_FACILITIES = (
    Facility("ranges", r"views::\w+|ranges::(views|to|(?!enable_)\w+_view)", "ranges|views"),
    Facility(
        r"bits/ranges_(algo|uninitialized)\.h",
        r"shift_left|shift_right|views::\w+|ranges::(?!enable_)\w+",
        "ranges|views",
    ),
    Facility(r"pstl/(glue_\w+|execution)_defs\.h", "execution|__pstl"),
    Facility(
        r"bits/specfun\.h|tr1/\w+\.tcc|tr1/special_function_util\.h",
        r"((assoc_|sph_)?(laguerre|legendre)|(comp_)?ellint_[123]|beta|expint|hermite|riemann_zeta"
        r"|cyl_bessel_[ijk]|sph_bessel|(cyl|sph)_neumann|airy_[ab]i|(conf_)?hyperg)[fl]?|tr1",
    ),
    Facility(
        r"valarray|bits/(valarray_\w+\.(h|tcc)|(g?slice|mask|indirect)_array\.h|gslice\.h)",
        "(g?slice|mask|indirect)_array|gslice",
        "valarray|slice",
    ),
    Facility(
        r"iomanip|bits/quoted_string\.h",
        "set(w|fill|base|precision)|(re)?setiosflags|(get|put)_(money|time)|quoted|_Quoted_string",
    ),
    Facility(
        r"bits/(locale_facets_nonio\.(h|tcc)|(time|messages)_members\.h)",
        "(time|money)_(get|put|base)(_byname)?|(moneypunct|messages)(_byname|_base)?|__timepunct",
    ),
    Facility(r"bits/locale_conv\.h", r"w(string|buffer)_convert|__(do_)?str_codecvt\w*"),
    Facility(
        r"chrono|bits/chrono_io\.h",
        r"year|month|weekday|(year|month)_\w+|hh_mm_ss|(utc|tai|gps)_clock|clock_cast|time_zone",
        "chrono|chrono_literals|literals",
        beside="bits/chrono.h",
    ),
    Facility(r"format|bits/unicode(-data)?\.h", r"v?format(_to|_to_n)?|formatter|\w*format_args"),
    Facility("condition_variable", r"condition_variable(_any)?|cv_status|\w+_at_thread_exit\w*"),
    Facility("future", r"(shared_)?future|future_\w+|promise|packaged_task|async|launch"),
    Facility("shared_mutex", "shared_(timed_)?mutex|shared_lock"),
    Facility("bitset", "bitset"),
    Facility(r"deque|bits/(stl_deque\.h|deque\.tcc)", "deque"),
    Facility(r"queue|bits/stl_queue\.h", "(priority_)?queue"),
    Facility(r"stack|bits/stl_stack\.h", "stack"),
    Facility(r"list|bits/(stl_list\.h|list\.tcc)", "list"),
    Facility(r"map|bits/stl_(multi)?map\.h", "(multi)?map"),
    Facility(r"filesystem|bits/fs_(fwd|path|dir|ops)\.h", r"filesystem::\w+", "filesystem"),
    Facility(r"regex|bits/regex\w*\.(h|tcc)", r"\w*regex\w*|w?[cs](sub_)?match|match_results"),
    Facility(
        r"random|bits/(opt_)?random\.(h|tcc)",
        r"(?!uniform_int_)\w+_distribution|\w+_engine|mt19937(_64)?|minstd_rand0?|ranlux\w+"
        r"|knuth_b|random_device|seed_seq|generate_canonical",
    ),
)
_OPENS_STD = re.compile(r"namespace +(?:\w+ *= *)?(?:::)?std\b[\w:]* *;")
_QUALIFIED = re.compile(r"std(?<!cuda::std) *:: *(\w+)(?: *:: *(\w+))?")


def _named(patterns: dict[Facility, str], words: set[str]) -> set[Facility]:
    text = f" {' '.join(words)} "
    return {each for each, names in patterns.items() if re.search(f" (?:{names}) ", text)}


def _words_of(files: Iterable[File]) -> set[str]:
    return written_words("".join(file.text for file in files))


def drop_unused_facilities(
    origins: Origins, foreign_words: set[str], users_words: set[str]
) -> set[str]:
    """Call it once torch's headers have been cut. It gives the words that the library keeps."""
    present = set(origins.standard.values())
    owners = {
        name: facility
        for facility in (_FACILITIES if _OF_LIBSTDCXX in present else ())
        if not facility.beside or facility.beside in present
        for name in filter(re.compile(facility.files).fullmatch, present)
    }
    unused: dict[Facility, list[File]] = defaultdict(list)
    for file, name in origins.standard.items():
        if name in owners:
            unused[owners[name]].append(file)
    needed = {each for each, its in unused.items() if not all(map(origins.is_below_torch, its))}
    torchs = "".join(file.text for file in origins.torch)
    if _OPENS_STD.search(torchs):
        foreign_words = foreign_words | written_words(torchs)
    needed |= _named({each: each.users_names for each in unused}, users_words)
    needed |= _named({each: each.names for each in unused}, foreign_words)
    # The library declares many of its classes ahead, in headers for that alone.
    others = {file: name for file, name in origins.standard.items() if name not in owners}
    words = _words_of(file for file, name in others.items() if not name.endswith("fwd.h"))
    for outer, inner in set(_QUALIFIED.findall(torchs + "".join(f.text for f in origins.system))):
        words |= {outer, inner, f"{outer}::{inner}"}
    while True:
        words |= _words_of(file for each in needed for file in unused.pop(each))
        if not (needed := _named({each: each.names for each in unused}, words)):
            break
    for files in unused.values():
        for file in files:
            file.clear()
    return words
