"""The stages on the way from a model to a target's code."""

from enum import StrEnum


class Stage(StrEnum):
    DAG = "dag"
    DOT = "dot"
    STABLEHLO = "stablehlo"
    LLVM = "llvm"
    ASM = "asm"
    CODE = "code"
