"""Edits that SPIR-V needs and that StableHLO cannot express."""

import re

from iree.compiler import ir
from iree.compiler.dialects import flow

from taria.export._mlir import walk
from taria.export._tensors import unknown_sizes

_VERSION = re.compile(r"v1\.\d")


def reinterpret_bf16_in_place(module: ir.Module) -> None:
    """Retype the buffer instead. Fused, such a cast would make IREE vectorise bf16, and fail."""
    for cast in [
        each for each in walk(module.operation) if each.name == "stablehlo.bitcast_convert"
    ]:
        source, result = cast.operands[0], cast.result
        elements = {str(value.type.element_type) for value in (source, result)}
        if elements == {"bf16", "i16"}:
            with cast.location, ir.InsertionPoint(cast):
                sizes = unknown_sizes(source)
                result.replace_all_uses_with(flow.tensor_bitcast(result.type, source, sizes, sizes))
            cast.erase()


def allow_shuffles(module: ir.Module) -> None:
    """Edit a module at `executable-sources`. Only our kernels may use subgroups, not IREE's."""
    for variant in [
        each for each in walk(module.operation) if each.name == "hal.executable.variant"
    ]:
        if shuffle := next((each for each in walk(variant) if each.name == "gpu.shuffle"), None):
            size = shuffle.operands[2].owner.attributes["value"].value
            target = re.sub(
                r"subgroup = +none", "subgroup = shuffle", str(variant.attributes["target"])
            )
            target = re.sub(r"(?<=subgroup_size_choices = )\[.*?\]", f"[{size}]", target)
            variant.attributes["target"] = ir.Attribute.parse(target)


def mend_spirv(module: ir.Module) -> None:
    """Edit a module at `executable-targets`, so that it is valid from SPIR-V 1.4 on."""
    version = None
    for operation in walk(module.operation):
        attributes = operation.attributes
        if "spirv.target_env" in attributes:
            version = _VERSION.findall(str(attributes["spirv.target_env"]))[0]
        # IREE declares the lowest version that its ops need, but follows the target's rules.
        if "vce_triple" in attributes and version:
            declared = _VERSION.sub(version, str(attributes["vce_triple"]))
            attributes["vce_triple"] = ir.Attribute.parse(declared)
        # It adds these hints without the extension that spirv-val asks for.
        for hint in ("no_signed_wrap", "no_unsigned_wrap"):
            if hint in attributes:
                del attributes[hint]
