"""Reads the JSON schema as a list of keys, so that how it names its definitions does not matter."""

_NOT_RULES = ("description", "examples", "title", "default", "properties", "required", "items")


def table_keys(schema):
    """Each key by its dotted path: whether it is required, its default and the forms it takes."""
    keys = {}

    def forms(node, path):
        if "$ref" in node:
            return forms(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        if "anyOf" in node:
            return [form for each in node["anyOf"] for form in forms(each, path)]
        for name, child in node.get("properties", {}).items():
            key = keys[f"{path}.{name}".lstrip(".")] = {"required": name in node["required"]}
            key |= {"default": child.get("default"), "forms": forms(child, f"{path}.{name}")}
        form = {rule: value for rule, value in node.items() if rule not in _NOT_RULES}
        return [form | {"items": forms(node["items"], path)} if "items" in node else form]

    forms(schema, "")
    return keys


def takes_all(new, old):
    """Whether the forms `new` accept every value that the forms `old` did."""
    return all(any(_as_loose(form, before) for form in new) for before in old)


def _as_loose(new, old):
    def holds(rule, value):
        if rule not in old:
            return False
        if rule == "items":
            return takes_all(value, old[rule])
        if rule == "enum":
            return set(value) >= set(old[rule])
        if rule.startswith(("min", "max")):
            return value <= old[rule] if rule.startswith("min") else value >= old[rule]
        return value == old[rule]

    return all(holds(rule, value) for rule, value in new.items())
