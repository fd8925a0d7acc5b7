"""Making a module's weights into globals, which IREE can then move to an archive."""

import math

from iree.compiler import ir
from iree.compiler.dialects import util

from taria.export._mlir import walk

_FEWEST_ELEMENTS = 256


def outline_weights(module: ir.Module) -> None:
    """Functions that use equal constants share one global."""
    names: dict[ir.Attribute, str] = {}
    for constant in [each for each in walk(module.operation) if _is_weight(each)]:
        value, type = constant.attributes["value"], constant.result.type
        with constant.location:
            if value not in names:
                names[value] = f"weights_{len(names)}"
                with ir.InsertionPoint.at_block_begin(module.body):
                    own = util.GlobalOp(names[value], type, initial_value=value)
                own.attributes["sym_visibility"] = ir.StringAttr.get("private")
                # IREE would turn it back into a constant before it looks for parameters.
                own.attributes["inlining_policy"] = ir.Attribute.parse("#util.inline.never")
            with ir.InsertionPoint(constant):
                constant.result.replace_all_uses_with(util.global_load(type, names[value]))
        constant.erase()


def _is_weight(operation: ir.Operation) -> bool:
    if operation.name != "stablehlo.constant":
        return False
    type = operation.result.type
    # IREE drops the sign from the types in functions, but not from those of globals.
    is_unsigned = str(type.element_type).startswith("ui")
    is_large = math.prod(type.shape) >= _FEWEST_ELEMENTS
    return is_large and not is_unsigned and not operation.attributes["value"].is_splat
