"""One instruction of PTX, and its operands as C++."""

import re

TYPES = {
    **{f"{kind}{bits}": f"::uint{bits}_t" for kind in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": f"::int{bits}_t" for bits in (8, 16, 32, 64)},
    **{"f32": "float", "tf32": "float", "f64": "double", "pred": "bool"},
    **{"f16": "ptx::Half", "f16x2": "ptx::Half2", "bf16": "ptx::Bfloat", "bf16x2": "ptx::Bfloat2"},
}
_LANE = "::opbook::sim::lane_in_warp()"
_SPECIAL_REGISTERS = {
    "%laneid": _LANE,
    "%warpid": "::opbook::sim::thread_in_block() / 32",
    "%lanemask_eq": f"1u << {_LANE}",
    "%lanemask_lt": f"(1u << {_LANE}) - 1",
    "%lanemask_le": f"(2u << {_LANE}) - 1",
    "%lanemask_ge": f"~0u << {_LANE}",
    "%lanemask_gt": f"~1u << {_LANE}",
    "%smid": "::opbook::sim::opbook_multiprocessor()",
    "WARP_SZ": "32",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), "::clock64()"),
    **{
        f"%{own}.{axis}": f"::{name}.{axis}"
        for own, name in [
            ("tid", "threadIdx"),
            ("ntid", "blockDim"),
            ("ctaid", "blockIdx"),
            ("nctaid", "gridDim"),
        ]
        for axis in "xyz"
    },
}
_INTEGER = re.compile(r"(-?(?:0[xX][\da-fA-F]+|0[bB][01]+|\d+))U?")
_FLOAT_BITS = re.compile(r"0(?:[fF]([\da-fA-F]{8})|[dD]([\da-fA-F]{16}))")
_DECIMAL = re.compile(r"-?\d+\.\d*([eE][-+]?\d+)?")


class Lacking(Exception):
    """The simulator has no such instruction, or not in this form. It may name an operand."""


def bits_in(kind: str) -> int:
    return 32 if kind.endswith("x2") else int(re.sub(r"\D", "", kind) or 1)


def is_float(kind: str) -> bool:
    return "f" in kind


class Registers:
    """Those of one `asm` statement: each one's variable in C++, and its type."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.kinds: dict[str, str] = {}
        self._count = 0

    def declare(self, name: str, kind: str, first: str = "ptx::kUnset") -> str:
        self._count += 1
        self.names[name], self.kinds[name] = f"opbook_register_{self._count}", kind
        return f"::uint64_t {self.names[name]} = {first};"


class Instruction:
    """Its translator must take each of its modifiers, so that none is ignored by mistake."""

    def __init__(self, text: str, registers: Registers) -> None:
        found = re.fullmatch(r"([\w.:]+)\s*(.*)", text, re.DOTALL)
        self.name, rest = found.groups() if found else (text, "")
        self.opcode: str = self.name.partition(".")[0]
        self.modifiers: list[str] = self.name.split(".")[1:]
        self.operands = [part.strip() for part in re.findall(r"(?:\{[^}]*\}|[^,])+", rest)]
        #: The compute capability that it needs.
        self.needs = 0
        self._registers = registers

    def take(self, *patterns: str) -> str:
        """Remove and return the first modifier that fits, or return an empty text."""
        for modifier in self.modifiers:
            if re.fullmatch("|".join(patterns), modifier):
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def require(self, *patterns: str) -> str:
        if not (modifier := self.take(*patterns)):
            raise Lacking
        return modifier

    def take_type(self) -> str:
        return self.require(*TYPES)

    def split(self, *counts: int) -> list[str]:
        if len(self.operands) not in counts:
            raise Lacking
        return self.operands

    @staticmethod
    def vector(operand: str) -> list[str]:
        return [part.strip() for part in operand.strip("{}").split(",")]

    def is_predicate(self, operand: str) -> bool:
        return self._registers.kinds.get(operand) == "pred"

    def bits(self, operand: str) -> str:
        if operand.startswith("!"):
            return f"!ptx::as<bool>({self.bits(operand[1:].strip())})"
        if known := self._registers.names.get(operand) or _SPECIAL_REGISTERS.get(operand):
            return f"::uint64_t({known})"
        if found := _FLOAT_BITS.fullmatch(operand):
            return f"0x{found[1] or found[2]}ull"
        if found := _INTEGER.fullmatch(operand):
            return f"::uint64_t({found[1]})"
        raise Lacking(operand)

    def value(self, operand: str, kind: str) -> str:
        if _DECIMAL.fullmatch(operand):
            return f"{TYPES[kind]}({operand})"
        return f"ptx::as<{TYPES[kind]}>({self.bits(operand)})"

    def set(self, operand: str, value: str) -> str:
        if operand != "_" and operand not in self._registers.names:
            raise Lacking(operand)
        target = "(void)" if operand == "_" else f"{self._registers.names[operand]} = "
        return f"{target}ptx::bits_of({value});"

    def address(self, operand: str, is_shared: bool) -> str:
        found = re.fullmatch(r"\[\s*([^\s+\]-]+)\s*(?:\+?\s*(-?\s*[%\w]+))?\s*\]", operand)
        if not found:
            raise Lacking(operand)
        total = f"{self.bits(found[1])} + {self.bits((found[2] or '0').replace(' ', ''))}"
        is_wide = self._registers.kinds.get(found[1], "").endswith("64")
        return f"ptx::shared({total}, {is_wide:d})" if is_shared else f"(void*)({total})"
