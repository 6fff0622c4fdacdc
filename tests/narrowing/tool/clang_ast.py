"""Prints as JSON what clang finds declared in a preprocessed file. It needs libclang's bindings.

python clang_ast.py FILE FLAG...
"""

import json
import re
import sys

from clang.cindex import CursorKind, Diagnostic, Index, StorageClass

CLASSES = {
    CursorKind.STRUCT_DECL,
    CursorKind.CLASS_DECL,
    CursorKind.UNION_DECL,
    CursorKind.CLASS_TEMPLATE,
    CursorKind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION,
}
UNNAMED = {
    CursorKind.CXX_ACCESS_SPEC_DECL,
    CursorKind.TEMPLATE_TYPE_PARAMETER,
    CursorKind.TEMPLATE_NON_TYPE_PARAMETER,
    CursorKind.TEMPLATE_TEMPLATE_PARAMETER,
    CursorKind.PARM_DECL,  # of a function type among template arguments
    CursorKind.USING_DIRECTIVE,
    CursorKind.STATIC_ASSERT,
    CursorKind.UNEXPOSED_DECL,
}


def walk(parent, is_member):
    for cursor in parent.get_children():
        kind = cursor.kind
        if kind == CursorKind.NAMESPACE:
            yield from walk(cursor, False)
        elif kind in (CursorKind.LINKAGE_SPEC, CursorKind.FRIEND_DECL):
            yield from walk(cursor, is_member)
        elif kind.is_declaration() and (cursor.spelling or kind not in UNNAMED):
            if kind not in UNNAMED - {CursorKind.UNEXPOSED_DECL}:
                yield describe(cursor, is_member)
            if kind in CLASSES:
                yield from walk(cursor, True)
            elif kind == CursorKind.ENUM_DECL and not cursor.is_scoped_enum():
                yield from walk(cursor, is_member)


def enclosing_namespaces(cursor):
    """Those that it belongs to, which for `struct a::B {}` are not those that it stands in."""
    while cursor := cursor.semantic_parent:
        if cursor.kind == CursorKind.NAMESPACE:
            yield cursor.spelling


def describe(cursor, is_member):
    kind = cursor.kind
    is_variable = kind == CursorKind.VAR_DECL and cursor.is_definition()
    return {
        "offset": cursor.location.offset,
        "kind": kind.name,
        "name": "" if re.search(r"\((unnamed|anonymous) ", cursor.spelling) else cursor.spelling,
        "namespace": list(enclosing_namespaces(cursor)),
        "is_member": is_member,
        "is_virtual": cursor.is_virtual_method(),
        "converts": kind == CursorKind.CONSTRUCTOR
        and cursor.is_converting_constructor()
        and not (cursor.is_copy_constructor() or cursor.is_move_constructor()),
        "is_mutable_global": is_variable
        and not is_member
        and not cursor.type.get_canonical().is_const_qualified()
        and cursor.storage_class == StorageClass.NONE,
    }


if __name__ == "__main__":
    unit = Index.create().parse(sys.argv[1], ["-x", "c++", "-w", *sys.argv[2:]])
    if errors := [each for each in unit.diagnostics if each.severity >= Diagnostic.Error]:
        sys.exit(str(errors[0]))
    json.dump(list(walk(unit.cursor, False)), sys.stdout)
