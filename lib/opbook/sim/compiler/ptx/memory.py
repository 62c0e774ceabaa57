"""PTX's loads, stores, atomics and asynchronous copies."""

from opbook.sim.compiler.ptx.instruction import TYPES, Instruction, Lacking, bits_in
from opbook.sim.compiler.tokens import SIM

_SHARED = "shared|shared::cta"
_HINTS = r"c[agsv]|lu|nc|w[bt]|weak|L[12]::(?!cache_hint)\w+"
_SCOPES = "cta|gpu|sys"
_ATOMICS = {
    "add": f"{SIM}wrapping_sum(old, b)",
    "min": "b < old ? b : old",
    "max": "b > old ? b : old",
    "and": "old & b",
    "or": "old | b",
    "xor": "old ^ b",
    "inc": "old >= b ? 0 : old + 1",
    "dec": "old == 0 || old > b ? b : old - 1",
    "exch": "b",
    "cas": "old == b ? c : old",
}


def _address(instruction: Instruction, operand: str) -> str:
    """It takes the modifiers that say where the address lies, and how to cache it."""
    while instruction.take(_HINTS, "global"):
        continue
    return instruction.address(operand, bool(instruction.take(_SHARED)))


def _release(instruction: Instruction, order: str) -> str:
    is_local = instruction.take(_SCOPES) == "cta"
    return f"{SIM}opbook_fence({not is_local:d}); " * (order in ("release", "acq_rel"))


def _elements(instruction: Instruction, operand: str) -> tuple[str, list[str]]:
    kind, count = instruction.take_type(), int(instruction.take("v2|v4")[1:] or 1)
    parts = instruction.vector(operand)
    if len(parts) != count or count * bits_in(kind) > 128:
        raise Lacking
    return kind, parts


def load(instruction: Instruction) -> str:
    target, place = instruction.split(2)
    (kind, targets), address = _elements(instruction, target), _address(instruction, place)
    if len(targets) == 1 and instruction.take("relaxed|acquire"):
        instruction.take(_SCOPES)
        return instruction.set(targets[0], f"ptx::load_atomically<{TYPES[kind]}>({address})")
    turn = f"{SIM}opbook_take_turn({address}); " * bool(instruction.take("volatile"))
    return (
        f"{turn}alignas(16) {TYPES[kind]} values[{len(targets)}]; ptx::load(values, {address}); "
        + " ".join(instruction.set(each, f"values[{i}]") for i, each in enumerate(targets))
    )


def store(instruction: Instruction) -> str:
    place, source = instruction.split(2)
    (kind, sources), address = _elements(instruction, source), _address(instruction, place)
    values = ", ".join(instruction.value(each, kind) for each in sources)
    if len(sources) == 1 and (order := instruction.take("relaxed|release")):
        return (
            f"{_release(instruction, order)}{SIM}atomically(({TYPES[kind]}*){address}, "
            f"{SIM}Kind::exchange, [&]({TYPES[kind]}) {{ return {values}; }});"
        )
    turn = f"{SIM}opbook_take_turn({address}); " * bool(instruction.take("volatile"))
    return (
        f"{turn}alignas(16) {TYPES[kind]} values[] = {{{values}}}; ptx::store({address}, values);"
    )


def update(instruction: Instruction) -> str:
    operation, kind = instruction.require(*_ATOMICS), instruction.take_type()
    has_result = instruction.opcode == "atom"
    operands = instruction.split(2 + has_result + (operation == "cas"))
    target, place, *sources = ["_"] * (not has_result) + operands
    instruction.take("noftz")
    instruction.needs = 90 * kind.startswith("bf")
    named = [f"{n} = {instruction.value(s, kind)}" for n, s in zip("bc", sources, strict=False)]
    access = {"exch": "exchange", "cas": "compare_and_swap"}.get(operation, "atomic")
    call = (
        f"{SIM}atomically(({TYPES[kind]}*){_address(instruction, place)}, {SIM}Kind::{access}, "
        f"[{', '.join(named)}]({TYPES[kind]} old) -> {TYPES[kind]} "
        f"{{ return {_ATOMICS[operation]}; }})"
    )
    order = instruction.take("relaxed|acquire|release|acq_rel")
    return _release(instruction, order) + instruction.set(target, call)


def convert_address(instruction: Instruction) -> str:
    is_to_space, space = instruction.take("to"), instruction.require(_SHARED, "global")
    instruction.require("u64")
    target, source = instruction.split(2)
    address = instruction.bits(source)
    if space != "global":
        to_space = f"{SIM}opbook_shared_address((void*){address})"
        address = to_space if is_to_space else f"ptx::shared({address}, true)"
    return instruction.set(target, address)


def prefetch(instruction: Instruction) -> str:
    instruction.take("global"), instruction.require(r"L[12](::\w+)?")
    return ""


def copy_async(instruction: Instruction) -> str:
    instruction.require("async")
    instruction.needs = 80
    commit, wait = f"{SIM}opbook_commit_copies();", f"{SIM}opbook_wait_for_copies"
    if instruction.take("commit_group"):
        return commit
    if instruction.take("wait_all"):
        return f"{commit} {wait}(0);"
    if instruction.take("wait_group"):
        return f"{wait}({instruction.value(instruction.split(1)[0], 's32')});"
    for pattern in ("ca|cg", _SHARED, "global"):
        instruction.require(pattern)
    instruction.take(r"L2::\d+B")
    to, source, count, *rest = instruction.split(3, 4)
    size = given = instruction.value(count, "u32")
    if rest:
        given = instruction.value(rest[0], "u32")
        given = f"{given} ? 0 : {size}" if instruction.is_predicate(rest[0]) else given
    ends = f"{instruction.address(to, True)}, {instruction.address(source, False)}"
    return f"{SIM}copy_async({ends}, {size}, {given});"


def fence(instruction: Instruction) -> str:
    instruction.take("sc|acq_rel")
    return f"{SIM}opbook_fence({instruction.require(_SCOPES, 'gl') != 'cta':d});"


TRANSLATORS = {
    **{"ld": load, "ldu": load, "st": store, "atom": update, "red": update, "cp": copy_async},
    **{"cvta": convert_address, "prefetch": prefetch, "membar": fence, "fence": fence},
}
