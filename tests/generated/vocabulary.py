"""The parts of torch and of the standard library that programs use. `t` is a tensor of 2 floats."""

TENSORS = ("at::ones({2})", "at::full({2}, 0.5)", "at::arange(2.0)", "at::zeros({2})")

# Their arguments, less the options. Those in `torch` honour requires_grad; those in `at` do not.
FACTORIES = {
    "ones": "{2}",
    "zeros": "{2, 3}",
    "empty": "{2}",
    "full": "{2}, 1.5",
    "randn": "{3}",
    "eye": "2",
    "arange": "3.0",
    "linspace": "0, 1, 3",
    "logspace": "0, 1, 3, 2.0",
    "hann_window": "4",
    "scalar_tensor": "2.5",
    "empty_strided": "{2}, {1}",
    "ones_like": "t",
    "zeros_like": "t",
    "full_like": "t, 2.5",
}

# Functions in `at` of one tensor. Programs overload these in namespaces that they share, so they
# are never called with anything else.
UNARY_OPERATORS = ("relu", "sigmoid", "neg", "mish", "silu", "frac", "rsqrt", "sinc", "selu")

# Functions that argument-dependent lookup finds for some of the values below and not for others.
ASSOCIATED_FUNCTIONS = [
    "numel",
    "is_floating_point",
    "is_signed",
    "mean",
    "flatten",
    "clone",
    "isfinite",
    "abs",
    "exp",
    "sqrt",
    "conj",
    "toString",
    "elementSize",
    "isFloatingType",
    "isComplexType",
    "isQIntType",
    "DeviceTypeName",
    "isValidDeviceType",
    "toRealValueType",
    "scalarTypeToTypeMeta",
    "typeMetaToScalarType",
    "backendToDeviceType",
    "isSparse",
    "multiply_integers",
    "sum_integers",
    "hash_value",
    "get_hash",
    "swap",
    "begin",
    "size",
    "to_string",
]

# Values that print the same text in every process. Most have a type that the text does not name.
PRINTABLE_VALUES = (
    "t",
    "t.device()",
    "t.device().type()",
    "t.scalar_type()",
    "t.dtype()",
    "t.layout()",
    "t.sizes()",
    "t.sizes().vec()",
    "t.options()",
    "t.suggest_memory_format()",
    "t.key_set()",
    "t.key_set().highestPriorityTypeId()",
    "t.key_set().highestBackendKey()",
    "t.sym_numel()",
    "t.sym_sizes()",
    "t.sym_numel().sym_eq(2)",
    "t.sum().item()",
    "t.sum().item().type()",
    "t.sum().item().toHalf()",
    "t.sum().item().toBFloat16()",
    "t.sum().item().toComplexFloat()",
    "t.sum().item().toFloat8_e5m2()",
    "t.sum().item().toSymFloat()",
    "t.storage().device_type()",
    "at::kCUDA",
    "at::kHalf",
    "at::kSparse",
    "c10::IValue(3)",
    "c10::Stream(c10::Stream::DEFAULT, t.device())",
    "at::indexing::Slice(1, 2)",
    "at::indexing::Ellipsis",
    "at::DimVector(t.sizes())",
)
VALUES = (
    *PRINTABLE_VALUES,
    "t.storage()",
    "t.options().backend()",
    "t.options().device_opt()",
    "t.split(1)",
    "t.max(0)",
    "t.getIntrusivePtr()",
    "c10::IValue(3).type()",
    "c10::IValue(t.sizes()).toIntList()",
    'c10::Symbol::aten("add")',
    'c10::QualifiedName("a.b")',
    "c10::qint8(1)",
    "at::kPerTensorAffine",
)
PLAIN_VALUES = ("2", "2.5", "2.5f", "true", 'std::string("cpu")')

# Values that torch's own pybind11 casters convert.
CAST_VALUES = ("t", "t.device()", "t.sizes()", "t.sym_numel()", "t.split(1)", "t.max(0)")

# Expressions that reach a class through a pointer, which compiles when it is only declared.
POINTERS = (
    "t.grad_fn().get()",
    "t.quantizer().get()",
    "t.unsafeGetTensorImpl()",
    "t.unsafeGetTensorImpl()->autograd_meta()",
    "t.unsafeGetTensorImpl()->pyobj_slot()",
    "t.storage().allocator()",
    "t.storage().unsafeGetStorageImpl()",
    "t.sym_numel().toSymNodeImplUnowned()",
    "c10::IValue().toTuple().get()",
    "c10::IValue().toFuture().get()",
    "c10::IValue().toObject()->type().get()",
    "c10::IValue().toObject()->compilation_unit().get()",
    "c10::IValue().toGenerator().unsafeGetGeneratorImpl()",
    "static_cast<std::ifstream*>(nullptr)",
    "static_cast<std::filebuf*>(nullptr)",
    "static_cast<std::stringstream*>(nullptr)",
)

# The namespace that declares each, if the umbrella header has it at all.
CLASSES = {
    "c10": [
        "Stream",
        "IValue",
        "SymFloat",
        "Storage",
        "Symbol",
        "FunctionSchema",
        "Dispatcher",
        "InferenceMode",
        "DeviceGuard",
        "GradMode",
        "OperatorName",
        "ClassType",
        "TensorType",
        "Argument",
        "Error",
    ],
    "at": [
        "Generator",
        "TensorGeometry",
        "Context",
        "RecordFunction",
        "OptionalTensorRef",
        "DimVector",
    ],
    "torch": ["Library", "CustomClassHolder", "CppFunction", "Dtype"],
}
CONSTANTS = {
    "c10": ["kCUDA", "kMeta", "kHalf", "kStrided", "kPerChannelAffine", "autograd_dispatch_keyset"],
    "torch": ["kFloat32", "kInt64", "kU8", "kF16"],
}

# Calls for which the standard library has an overload, if torch happens to include its header.
STANDARD_CALLS = {
    "hermite": "3u, 2.0",
    "laguerre": "2u, 0.5",
    "legendre": "2u, 0.5",
    "beta": "1.0, 2.0",
    "expint": "1.0",
    "riemann_zeta": "2.0",
    "cyl_bessel_j": "0.0, 1.0",
    "comp_ellint_1f": "0.5f",
    "hypot": "1.0f, 2.0f, 2.0f",
    "lerp": "1.0, 2.0, 0.5",
    "gcd": "4, 6",
    "midpoint": "2, 6",
    "popcount": "7u",
    "setw": "3",
    "setprecision": "3",
    "setfill": "'0'",
    "quoted": '"text"',
    "make_error_code": "std::errc::invalid_argument",
    "norm": "t.sum().item().toComplexFloat()",
    "arg": "t.sum().item().toComplexDouble()",
    "polar": "1.0, 0.5",
}

# Expressions of `a` and `b` that are valid for some types. These need no declaration in sight.
DETECTED_OPERATORS = ("+", "-", "*", "/", "%", "==", "!=", "<", ">=", "&", "|", "^", "<<")
DETECTED_MEMBERS = ("sizes()", "str()", "begin()", "is_cuda()", "size()", "real()", "index()")
# These are written after torch's include, since a qualified name is looked up where it stands.
DETECTED_QUALIFIED = (
    "std::hash<A>()(a)",
    "std::tuple_size<A>::value",
    "std::get<0>(a)",
    "std::begin(a)",
    "std::abs(a)",
    "std::exp(a)",
    "std::real(a)",
    "std::isnan(a)",
    "std::pow(a, b)",
    "std::declval<std::common_type_t<A, B>>()",
    "c10::CppTypeToScalarType<A>::value",
    "c10::toString(a)",
    "at::add(a, b)",
    "at::where(a, b, b)",
)

# Numbers that depend on the types $A and $B, where a primary template gives another answer.
TRAITS = (
    "std::numeric_limits<$A>::is_specialized",
    "std::numeric_limits<$A>::digits",
    "std::is_default_constructible_v<std::hash<$A>>",
    "std::is_convertible_v<$A, $B>",
    "std::is_constructible_v<$A, $B>",
    "std::is_assignable_v<$A&, $B>",
    "std::is_nothrow_move_constructible_v<$A>",
    "std::is_trivially_copyable_v<$A>",
    "std::is_nothrow_swappable_v<$A>",
    "std::is_constructible_v<c10::IValue, $A>",
    "std::is_convertible_v<$A, at::Scalar>",
    "std::is_convertible_v<$A, at::TensorOptions>",
    "c10::is_complex<$A>::value",
    "sizeof($A)",
)

# Members whose overload depends on a class or a conversion that the call does not name.
MEMBER_CALLS = (
    't.view({1, 2}).index({0, "..."})',
    "t.index({at::arange(1)})",
    "t.index({true})",
    "t.to(at::kDouble)",
    't.to("cpu")',
    "t.to(t.dtype())",
    "t.sum(0)",
    "t.std(0)",
    "t.add(t.sum().item().toHalf())",
    "t[1]",
    "2 - t",
    "t % 2",
    "t > 0.25",
)
