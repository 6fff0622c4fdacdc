"""Ways to write a name, none of which changes what it means."""

from generated.draft import fill

# Each makes the names of the namespace $source visible by a new qualifier.
_HOPS = {
    "alias": ("namespace $new = $source;", "$new"),
    "directive": ("namespace $new { using namespace $source; }", "$new"),
    "declaration": ("namespace $new { using $source::$name; }", "$new"),
    "nested": ("namespace $new::inner { using namespace $source; }", "$new::inner"),
    "inline": ("namespace $new { inline namespace v1 { using namespace $source; } }", "$new"),
    "unnamed": ("namespace $new { namespace { using namespace $source; } }", "$new"),
    "reopened": ("namespace $new {}\nnamespace $new { using namespace $source; }", "$new"),
    "alias in at": ("namespace at { namespace $new = ::$source; }", "at::$new"),
    "directive in c10": ("namespace c10::$new { using namespace ::$source; }", "c10::$new"),
}


def spell(draft, name):
    """Text that the preprocessor turns into `name`."""
    if draft.chance(0.7):
        return name
    cut = draft.random.randrange(1, len(name))
    head, tail, macro = name[:cut], name[cut:], draft.fresh("NAME").upper()
    way = draft.pick_kind("spelling", ("pasted", "suffixed", "macro", "spliced"))
    if way == "pasted":
        draft.early.append(f"#define {macro}(left, right) left##right")
        return f"{macro}({head}, {tail})"
    if way == "suffixed":
        draft.early.append(f"#define {macro}(left) left##{tail}")
        return f"{macro}({head})"
    if way == "macro":
        draft.early.append(f"#define {macro} {name}")
        return macro
    return f"{head}\\\n{tail}"


def qualify(draft, source, name):
    """A way to call `source::name` through a chain of other namespaces."""
    name = spell(draft, name)
    for _ in range(draft.pick((0, 1, 1, 2, 2, 3))):
        declaration, qualifier = _HOPS[draft.pick_kind("route", ["alias", "directive", *_HOPS])]
        new = draft.fresh("space")
        draft.late.append(fill(declaration, new=new, source=source, name=name))
        source = fill(qualifier, new=new)
    way = draft.pick_kind("call", ("qualified", "from the root", "spaced", "using", "local alias"))
    if way == "from the root":
        return f"::{source}::{name}"
    if way == "spaced":
        return f"{source} /* :: */ ::\n      {name}"
    if way == "using":
        draft.setup.append(f"using {source}::{name};")
        return f"({name})"  # the brackets turn off ADL, which would make some calls ambiguous
    if way == "local alias":
        draft.setup.append(f"namespace here = {source};")
        return f"here::{name}"
    return f"{source}::{name}"


def type_of(draft, expression):
    """A name for the type of an expression of `t`, which does not spell the type."""
    text = f"std::decay_t<decltype({expression})>"
    for _ in range(draft.pick((0, 0, 1, 2))):
        new = draft.fresh("Type")
        way = draft.pick_kind("type", ("using", "typedef", "alias template", "member"))
        if way == "using":
            draft.setup.append(f"using {new} = {text};")
            text = new
        elif way == "typedef":
            draft.setup.append(f"typedef {text} {new};")
            text = new
        elif way == "alias template":
            draft.early.append(f"template <class T> using {new} = T;")
            text = f"{new}<{text}>"
        else:
            draft.early.append(f"template <class T> struct {new} {{ using type = T; }};")
            text = f"typename {new}<{text}>::type"
    return text
