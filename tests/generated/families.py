"""The families of probe. Each gives an expression, and a way to show its value as text."""

from generated import vocabulary
from generated.draft import fill, inside
from generated.spelling import qualify, spell, type_of

# Expressions that make a std::string of `value`.
AS_TEXT = "std::string(value)"
AS_NUMBER = "std::to_string(value)"
AS_TYPE = "std::string(typeid(value).name())"
AS_FLAGS = 'value.toString() + (value.requires_grad() ? " with grad" : " without grad")'
AS_CONTENTS = (
    'value.toString() + std::to_string(value.dim()) + " " + '
    "std::to_string(value.sum().item().toDouble())"
)


def _anything(draft):
    """A class that every argument converts to, so that an overload which takes it is the worst."""
    name = draft.fresh("Anything")
    draft.early.append(
        f"struct {name} {{ {name}() {{}} template <class T> {name}(const T&) {{}} }};"
    )
    return name


def _worse_overload(draft, name):
    """It is a template, and so also loses where the other overload needs a conversion too."""
    type_ = _anything(draft)
    parameters = f"{type_}, {type_} = {{}}, {type_} = {{}}"
    return f"template <int = 0> {type_} {name}({parameters}) {{ return {{}}; }}"


def _in_new_namespace(draft, stem, declaration):
    space = draft.fresh(stem)
    draft.early.append(inside([space], declaration))
    return space


def _merged_with_fallback(draft, home, name):
    """A namespace in which `name` means both the overloads in `home` and a worse one."""
    fallback = _in_new_namespace(draft, "fallback", _worse_overload(draft, name))
    both = draft.fresh("both")
    draft.late.append(inside([both], f"using namespace {home};\nusing namespace {fallback};"))
    return both


def _enter(draft, home):
    """Put the expression inside one of torch's namespaces, directly or in a namespace within."""
    draft.scope = [home, *([draft.fresh("user")] if draft.chance(0.6) else [])]


def _value(draft, values=vocabulary.VALUES):
    value = draft.pick(values)
    if draft.chance(0.5):
        return value
    name = draft.fresh("held")
    draft.setup.append(f"const auto {name} = {value};")
    return name


def factory(draft):
    """`torch::ones` hides `at::ones`, which would take its place and lose the gradient."""
    home = "torch" if draft.opening.has_torch_namespace else "at"
    if draft.chance(0.1):
        name, arguments = "tensor", "{1, 2}"  # long in `torch`, int in `at`
        decoy = "at::tensor(1)"
    else:
        name = draft.pick(vocabulary.FACTORIES)
        options = draft.pick(("at::requires_grad()", "t.options().requires_grad(true)"))
        arguments = f"{vocabulary.FACTORIES[name]}, {options}"
        decoy = f"at::{name}({vocabulary.FACTORIES[name]})"
    if draft.chance(0.9):
        draft.decoys.append(f"{decoy};")  # so that the wrong function is there to be found
    if draft.opening.directive == home and draft.chance(0.7):
        draft.kinds.append("call: global")
        callee = f"::{spell(draft, name)}"
    elif draft.chance(0.25):
        draft.kinds.append("call: from inside")
        _enter(draft, home)
        callee = spell(draft, name)
        callee = f"({callee})" if name.endswith("_like") else callee  # ADL would add at's
    else:
        callee = qualify(draft, home, name)
    return f"{callee}({arguments})", AS_FLAGS


def overload(draft):
    """One of torch's operators, beside a worse overload of the user's."""
    name = draft.pick(vocabulary.UNARY_OPERATORS)
    place = draft.pick_kind("overload", ("merged", "in at", "global"))
    if place == "merged":
        return f"{qualify(draft, _merged_with_fallback(draft, 'at', name), name)}(t)", AS_TYPE
    declaration = _worse_overload(draft, name)
    if place == "in at":
        draft.early.append(inside(["at"], declaration))
        return f"{qualify(draft, 'at', name)}(t)", AS_TYPE
    draft.early.append(declaration)
    if draft.chance(0.5):
        _enter(draft, draft.pick(("at", "c10", "torch")))
    return f"{spell(draft, name)}(t)", AS_TYPE


def bare_name(draft):
    """A function that is passed and not called, with another of its name further out."""
    name, outer = draft.pick(vocabulary.UNARY_OPERATORS), draft.fresh("outer")
    draft.late.append(
        inside([outer], f"inline at::Tensor {name}(const at::Tensor& x) {{ return x + 7; }}")
    )
    _enter(draft, "at")
    draft.setup.append(f"using namespace ::{outer};")
    function = draft.pick(("", "&")) + spell(draft, name)
    pointer = "at::Tensor (*)(const at::Tensor&)"
    way = draft.pick_kind("bare name", ("argument", "variable", "template argument"))
    if way == "variable":
        draft.setup.append(f"at::Tensor (*function)(const at::Tensor&) = {function};")
        return "function(t)", AS_CONTENTS
    apply = draft.fresh("apply")
    draft.late.append(f"using {apply}_t = {pointer};")
    if way == "argument":
        draft.late.append(f"inline auto {apply}({apply}_t f, at::Tensor x) {{ return f(x); }}")
        return f"{apply}({function}, t)", AS_CONTENTS
    draft.late.append(f"template <{apply}_t f> auto {apply}(at::Tensor x) {{ return f(x); }}")
    return f"{apply}<{function}>(t)", AS_CONTENTS


def hidden_name(draft):
    """Inside torch's namespaces, its classes and constants hide the user's of the same name."""
    is_class = draft.pick_kind("hidden", ("class", "constant")) == "class"
    table = vocabulary.CLASSES if is_class else vocabulary.CONSTANTS
    home = draft.pick(table)
    name = draft.pick(table[home])
    outer = _in_new_namespace(
        draft, "outer", f"struct {name} {{}};" if is_class else f"constexpr char {name} = 0;"
    )
    _enter(draft, home)
    draft.setup.append(f"using namespace ::{outer};")
    return f"typeid({spell(draft, name)}{'*' if is_class else ''}).name()", AS_TEXT


def associated(draft):
    """An unqualified call, which finds torch's function only through its argument's type."""
    name = draft.pick(vocabulary.ASSOCIATED_FUNCTIONS)
    fallback = _worse_overload(draft, name) if draft.chance(0.7) else ""
    return _detect(draft, f"{spell(draft, name)}(a)", fallback)


def _detect(draft, expression, fallback="", needs_torch=False):
    """Shows the type of an expression of `a` and `b`, or that it is not valid."""
    space = draft.fresh("detect")
    idiom = draft.pick_kind("idiom", ("overloads", "specialisation", "requires"))
    head = "template <class A, class B>"
    result = f"typeid(Box<decltype({expression})>).name()"
    parameters = "const A& a, const B& b"
    by_overloads = (
        f"{head} auto check({parameters}, int) -> decltype(void({expression}), Text()) "
        f"{{ return {result}; }}\n"
        f'{head} Text check(const A&, const B&, long) {{ return "invalid"; }}'
    )
    if idiom == "overloads":
        text = by_overloads
    elif idiom == "requires":
        text = (
            f"#if __cpp_concepts >= 201907\n{head} Text check({parameters}, int) {{\n"
            f"  if constexpr (requires {{ {expression}; }}) return {result};\n"
            f'  else return "invalid";\n}}\n#else\n{by_overloads}\n#endif'
        )
    else:
        text = (
            f"{head} auto attempt({parameters}) -> Box<decltype({expression})>;\n"
            "template <class A, class B, class = void> struct Result { using type = void; };\n"
            f"{head} using Attempt = decltype(attempt(std::declval<A>(), std::declval<B>()));\n"
            f"{head} struct Result<A, B, std::void_t<Attempt<A, B>>> "
            "{ using type = Attempt<A, B>; };\n"
            f"{head} Text check(const A&, const B&, int) "
            "{ return typeid(typename Result<A, B>::type).name(); }"
        )
    common = "using Text = const char*;\ntemplate <class> struct Box {};"
    declarations = inside([space], "\n".join(filter(None, (common, fallback, text))))
    (draft.late if needs_torch else draft.early).append(declarations)
    first = _value(draft)
    second = draft.pick((first, draft.pick(vocabulary.PLAIN_VALUES), draft.pick(vocabulary.VALUES)))
    if expression.endswith(" b)") and draft.chance(0.3):
        first, second = second, first
    return f"{space}::check({first}, {second}, 0)", AS_TEXT


def detection(draft):
    """Whether an operator, a member or a function exists for a type, and what it gives."""
    kinds = ("operator", "operator", "stream", "stream", "member", "qualified", "qualified")
    kind = draft.pick_kind("detected", kinds)
    if kind == "member":
        return _detect(draft, f"a.{draft.pick(vocabulary.DETECTED_MEMBERS)}")
    if kind == "qualified":
        return _detect(draft, draft.pick(vocabulary.DETECTED_QUALIFIED), needs_torch=True)
    if kind == "stream":
        symbol, expression = "<<", "std::declval<std::ostream&>() << a"
    else:
        symbol = draft.pick(vocabulary.DETECTED_OPERATORS)
        expression = f"a {symbol} b"
    generic = f"template <class L, class R> Box<void> operator{symbol}(L&, const R&);"
    return _detect(draft, f"({expression})", generic if draft.chance(0.4) else "")


def trait(draft):
    """A template with a specialisation or a conversion that nothing names."""
    text = draft.pick(vocabulary.TRAITS)
    values = vocabulary.VALUES
    if "numeric_limits" in text or "is_complex" in text:
        values = [each for each in values if ".item()." in each]
    types = {name: type_of(draft, draft.pick(values)) for name in "AB" if f"${name}" in text}
    return f"static_cast<long>({fill(text, **types)})", AS_NUMBER


def completeness(draft):
    """Whether a class is defined, or only declared."""
    size = draft.fresh("size")
    draft.early.append(
        f"template <class T> auto {size}(T*, int) -> decltype(sizeof(T)) {{ return sizeof(T); }}\n"
        f"template <class T> int {size}(T*, long) {{ return 0; }}"
    )
    pointer = type_of(draft, draft.pick(vocabulary.POINTERS))
    return f"{size}(static_cast<{pointer}>(nullptr), 0)", AS_NUMBER


def streaming(draft):
    """Without its operator<<, a value may print as a number, or through a conversion."""
    count = draft.pick((1, 1, 2, 3))
    values = [_value(draft, vocabulary.PRINTABLE_VALUES) for _ in range(count)]
    way = draft.pick_kind("stream", ("c10::str", "TORCH_CHECK", "ostream", "fallback", "container"))
    listed = ', " ", '.join(values)
    if way == "c10::str":
        return f"{qualify(draft, 'c10', 'str')}({listed})", AS_TEXT
    if way == "container":
        return f'c10::Join("/", std::vector{{{values[0]}, {values[0]}}})', AS_TEXT
    if way == "TORCH_CHECK":
        macro = draft.pick(("TORCH_CHECK", "TORCH_CHECK_VALUE", "TORCH_CHECK_TYPE"))
        draft.setup += [
            "std::string message;",
            f'try {{ {macro}(t.dim() == 9, "got ", {listed}); }}',
            "catch (const c10::Error& error) { message = error.what_without_backtrace(); }",
        ]
        return "message", AS_TEXT
    if way == "fallback":
        operator = f"operator<<(std::ostream& out, {_anything(draft)})"
        declaration = f"template <int = 0> std::ostream& {operator} {{ return out.put('?'); }}"
        draft.setup.append(f"using {_in_new_namespace(draft, 'any', declaration)}::operator<<;")
    draft.setup += ["std::ostringstream out;", f"out << {' << '.join(values)};"]
    return "out.str()", AS_TEXT


def member(draft):
    return f"({draft.pick(vocabulary.MEMBER_CALLS)})", AS_CONTENTS


def standard_library(draft):
    """Parts of the standard library that the program has only because torch includes them."""
    kinds = ["function"] * 4 + ["literal"] + ["valarray"] * draft.opening.has_pybind11
    kind = draft.pick_kind("standard", kinds)
    if kind == "literal":
        draft.setup.append("using namespace std::literals;")
        return draft.pick(("2.0i", "3if", "5ms", "1'000us", '"text"s', '"text"sv')), AS_TYPE
    if kind == "valarray":
        name = draft.pick(("begin", "end", "abs", "sqrt"))
        draft.setup.append("const std::valarray<double> numbers(1.0, 3);")
        arguments = "numbers"
    else:
        name = draft.pick(vocabulary.STANDARD_CALLS)
        arguments = vocabulary.STANDARD_CALLS[name]
    callee = qualify(draft, _merged_with_fallback(draft, "std", name), name)
    return f"{callee}({arguments})", AS_TYPE


def caster(draft):
    """Without its caster, pybind11 takes a type for a bound class, and fails only when called."""
    way = draft.pick_kind("caster", ("signature", "base", "cast"))
    if way == "cast":
        draft.setup.append("pybind11::gil_scoped_acquire lock;")
        draft.setup.append(f"auto object = pybind11::cast({draft.pick(vocabulary.CAST_VALUES)});")
        return 'std::string(object ? Py_TYPE(object.ptr())->tp_name : "no object")', AS_TEXT
    made = f"pybind11::detail::make_caster<{type_of(draft, draft.pick(vocabulary.VALUES))}>"
    if way == "signature":
        return f"std::string({made}::name.text)", AS_TEXT
    return f"(std::is_base_of_v<pybind11::detail::type_caster_generic, {made}>)", AS_NUMBER


WEIGHTS = {
    factory: 22,
    overload: 9,
    bare_name: 5,
    hidden_name: 6,
    associated: 9,
    detection: 15,
    trait: 7,
    completeness: 4,
    streaming: 15,
    member: 3,
    standard_library: 7,
    caster: 12,  # only where there is pybind11
}
