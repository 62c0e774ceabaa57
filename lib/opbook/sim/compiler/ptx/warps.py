"""PTX's instructions for several threads: barriers, shuffles, votes and tensor cores."""

import re

from opbook.sim.compiler.ptx.instruction import Instruction, Lacking, bits_in
from opbook.sim.compiler.tokens import SIM

_SHUFFLES = {"idx": "shuffle", "up": "shuffle_up", "down": "shuffle_down", "bfly": "shuffle_xor"}
_BYTES = {"m8n8k16": 75, "m16n8k16": 80, "m16n8k32": 80}
#: For each type of factor: the types of its sums, and the compute capability that each shape needs.
_PRODUCTS = {
    "f16": ("f16|f32", {"m16n8k8": 75, "m16n8k16": 80}),
    "bf16": ("f32", {"m16n8k8": 80, "m16n8k16": 80}),
    "tf32": ("f32", {"m16n8k4": 80, "m16n8k8": 80}),
    "f64": ("f64", {"m8n8k4": 80}),
    "s8": ("s32", _BYTES),
    "u8": ("s32", _BYTES),
}


def barrier(instruction: Instruction) -> str:
    values = [instruction.value(operand, "u32") for operand in instruction.split(1, 2)]
    if instruction.take("warp"):
        instruction.require("sync")
        return f"::__syncwarp({values[0]});"
    instruction.take("cta"), instruction.take("aligned")
    waits = instruction.require("sync|arrive") == "sync"
    if len(values) == 1:
        return "::__syncthreads();"
    return f"{SIM}opbook_numbered_barrier({values[0]} % {SIM}kPtxBarriers, {values[1]}, {waits:d});"


def shuffle(instruction: Instruction) -> str:
    instruction.require("sync"), instruction.require("b32")
    targets, *sources = instruction.split(5)
    what = f"{SIM}Collective::{_SHUFFLES[instruction.require(*_SHUFFLES)]}"
    call = f"ptx::shuffle({what}, {', '.join(map(instruction.bits, sources))}, is_inside)"
    return "::uint64_t is_inside; " + " ".join(
        instruction.set(target.strip(), value)
        for target, value in zip(targets.split("|"), (call, "is_inside"), strict=False)
    )


def vote(instruction: Instruction) -> str:
    instruction.require("sync"), instruction.require("pred|b32")
    target, condition, mask = instruction.split(3)
    arguments = f"{instruction.bits(mask)}, {instruction.value(condition, 'pred')}"
    return instruction.set(target, f"::__{instruction.require('all|any|ballot')}_sync({arguments})")


def reduce(instruction: Instruction) -> str:
    instruction.require("sync")
    instruction.needs = 80
    how, kind = instruction.require("add|min|max|and|or|xor"), instruction.require("[bus]32")
    target, source, mask = instruction.split(3)
    arguments = f"{instruction.bits(mask)}, {instruction.value(source, kind)}"
    return instruction.set(target, f"::__reduce_{how}_sync({arguments})")


def active_mask(instruction: Instruction) -> str:
    instruction.require("b32")
    return instruction.set(instruction.split(1)[0], "::__activemask()")


def sleep(instruction: Instruction) -> str:
    instruction.require("u32")
    return ""


def _array(instruction: Instruction, name: str, parts: list[str], word: str = "b32") -> str:
    values = ", ".join(instruction.value(part, word) for part in parts)
    return f"decltype({instruction.value(parts[0], word)}) {name}[] = {{{values}}};"


def _set_all(instruction: Instruction, targets: list[str], name: str) -> str:
    return " ".join(instruction.set(each, f"{name}[{i}]") for i, each in enumerate(targets))


def move_tiles(instruction: Instruction) -> str:
    for pattern in ("sync", "aligned", "m8n8", "b16"):
        instruction.require(pattern)
    is_transposed = bool(instruction.take("trans"))
    if instruction.opcode == "movmatrix":
        target, source = instruction.split(2)
        return instruction.set(target, f"ptx::transpose_tile({instruction.bits(source)})")
    loads, tiles = instruction.opcode == "ldmatrix", int(instruction.require("x[124]")[1])
    registers, place = instruction.split(2)[:: 1 if loads else -1]
    if len(parts := instruction.vector(registers)) != tiles:
        raise Lacking
    address = instruction.address(place, bool(instruction.take("shared|shared::cta")))
    address, shape = f"ptx::has_row({tiles}) ? {address} : nullptr", f"{tiles}, {is_transposed:d}"
    if loads:
        call = f"::uint32_t held[{tiles}]; ptx::meet(); ptx::load_tiles(held, {address}, {shape}); "
        return call + _set_all(instruction, parts, "held")
    instruction.needs = 90
    held = _array(instruction, "held", parts)
    return f"{held} ptx::store_tiles({address}, held, {shape}); ptx::meet();"


def multiply(instruction: Instruction) -> str:
    for pattern in ("sync", "aligned", "row", "col"):
        instruction.require(pattern)
    shape, saturates = instruction.require(r"m\d+n\d+k\d+"), bool(instruction.take("satfinite"))
    kinds = d, a, b, c = [instruction.take_type() for _ in "dabc"]
    sums, shapes = _PRODUCTS.get(a, ("", {}))
    if shape not in shapes or _PRODUCTS.get(b) != _PRODUCTS[a] or not {d, c} <= {*sums.split("|")}:
        raise Lacking
    instruction.needs, word = shapes[shape], "f64" if a == "f64" else "b32"
    m, n, k = map(int, re.findall(r"\d+", shape))
    targets, *sources = parts = [instruction.vector(operand) for operand in instruction.split(4)]
    for held, kind, elements in zip(parts, kinds, (m * n, m * k, k * n, m * n), strict=True):
        if 32 * len(held) * bits_in(word) != elements * bits_in(kind):
            raise Lacking("{" + ", ".join(held) + "}")
    words = [{"f32": "f32", "f64": "f64"}.get(kind, "b32") for kind in kinds]
    arrays = [_array(instruction, *each) for each in zip("abc", sources, words[1:], strict=True)]
    types = ", ".join(f"{SIM}Element::{kind}" for kind in kinds)
    return (
        f"{' '.join(arrays)} ::uint{bits_in(word)}_t d[{len(targets)}]; "
        f"ptx::multiply({{{m}, {n}, {k}, {types}, {saturates:d}, d, a, b, c}}); "
        + _set_all(instruction, targets, "d")
    )


TRANSLATORS = {
    **dict.fromkeys(("bar", "barrier"), barrier),
    **dict.fromkeys(("ldmatrix", "stmatrix", "movmatrix"), move_tiles),
    **{"shfl": shuffle, "vote": vote, "redux": reduce, "activemask": active_mask},
    **{"mma": multiply, "nanosleep": sleep, "trap": lambda _: "::__trap();"},
}
