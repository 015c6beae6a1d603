"""Lists a checkout's public functions, classes and methods with their parameters, one to a line.

python -m tests.guards.python_names CHECKOUT > tests/guards/released_names.txt
"""

import ast
import sys
from pathlib import Path

PACKAGES = ("accounts", "budgets", "gpufund", "scheduling", "telemetry")


def listing(root):
    for path in sorted(each for package in PACKAGES for each in (root / package).rglob("*.py")):
        if "migrations" not in path.parts:
            module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            yield from _names(f"{module}:", ast.parse(path.read_text()).body)


def _names(prefix, body):
    for node in body:
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            continue
        if node.name == "Meta" or (node.name.startswith("_") and node.name != "__init__"):
            continue
        if isinstance(node, ast.ClassDef):
            yield prefix + node.name
            yield from _names(f"{prefix}{node.name}.", node.body)
        else:
            positional = [each.arg for each in node.args.posonlyargs + node.args.args]
            keywords = [f"{each.arg}=" for each in node.args.kwonlyargs]
            yield " ".join([prefix + node.name, *positional, *keywords])


if __name__ == "__main__":
    print(*listing(Path(sys.argv[1])), sep="\n")
