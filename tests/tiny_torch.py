"""A miniature torch, whose one umbrella header includes the given ones."""


def write_torch(work, headers):
    for name, text in headers.items():
        work.write(f"site/torch/include/{name}", text)
    includes = "".join(f"#include <{name}>\n" for name in headers)
    work.write("site/torch/include/torch/extension.h", includes)
    work.write("site/torch/version.py", "__version__ = '2.14.0'")
    work.write("site/torch/lib/empty.cpp", 'char abi[] = "NSt7__cxx1112basic_string";')
    for name in ("c10", "torch", "torch_cpu", "torch_python"):
        work.run(
            "g++",
            "-shared",
            "-fPIC",
            "site/torch/lib/empty.cpp",
            "-o",
            f"site/torch/lib/lib{name}.so",
        )
    return work


def arguments(work, expression):
    code = f'int registered;\nextern "C" int answer() {{ return {expression}; }}\n'
    work.write("m.cpp", f"#include <torch/extension.h>\n{code}")
    return "compile", "m.cpp", "--binding", "torch", "-o", "m.so"


def build(work, expression, *more):
    report = work.build(*arguments(work, expression), *more, env={"PYTHONPATH": "site"})
    return report, report["sources"][0]


def write_operators(work, *names):
    """Generated headers in torch's style, and the two lists of them, which this gives."""
    root = "site/torch/include/ATen"
    for name in names:
        work.write(f"{root}/ops/{name}_ops.h", "#pragma once\n")
        work.write(
            f"{root}/ops/{name}.h",
            f"#pragma once\n#include <ATen/ops/{name}_ops.h>\n"
            f"namespace at {{\ninline int {name}(int x) {{ return 2 * x; }}\n}}\n",
        )
        work.write(
            f"{root}/ops/{name}_native.h",
            f"namespace at::native {{\ninline int {name}_cpu(int x) {{ return 3 * x; }}\n}}\n",
        )
    lists = {
        f"ATen/{listing}": "".join(f"#include <ATen/ops/{each}{ending}.h>\n" for each in names)
        for listing, ending in (("Functions.h", ""), ("NativeFunctions.h", "_native"))
    }
    for listing, text in lists.items():
        work.write(f"site/torch/include/{listing}", text)
    return lists
