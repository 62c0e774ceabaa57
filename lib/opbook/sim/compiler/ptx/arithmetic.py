"""PTX's instructions on registers alone."""

from opbook.sim.compiler.ptx.instruction import TYPES, Instruction, Lacking, bits_in, is_float

_MATH = "::opbook::sim::math::"
_ROUNDINGS = {"rn": "rn", "rz": "rz", "rm": "rd", "rp": "ru"}

# In each, {0} and so on are the sources, and {bits} is their width. Sums and products are taken in
# 128 unsigned bits, where they wrap and cannot overflow.
_PRODUCT = "ptx::Wide({0}) * ptx::Wide({1})"
_INTEGERS = {
    "add": "ptx::Wide({0}) + {1}",
    "sub": "ptx::Wide({0}) - {1}",
    "neg": "-ptx::Wide({0})",
    "abs": "{0} < 0 ? -ptx::Wide({0}) : {0}",
    **dict.fromkeys(("mul.lo", "mul.wide"), _PRODUCT),
    "mul.hi": _PRODUCT + " >> {bits}",
    **dict.fromkeys(("mad.lo", "mad.wide"), _PRODUCT + " + {2}"),
    "mad.hi": f"({_PRODUCT} >> {{bits}}) + {{2}}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "{bits} == 1 ? !{0} : ~ptx::Wide({0})",
    "shl": "{1} < {bits} ? ptx::Wide({0}) << {1} : 0",
    "shr": "ptx::shift_right({0}, {1})",
    "shf.l.wrap": "::__funnelshift_l({0}, {1}, {2})",
    "shf.l.clamp": "::__funnelshift_lc({0}, {1}, {2})",
    "shf.r.wrap": "::__funnelshift_r({0}, {1}, {2})",
    "shf.r.clamp": "::__funnelshift_rc({0}, {1}, {2})",
    "popc": "::__popcll({0})",
    "clz": "::__clzll({0}) - (64 - {bits})",
    "brev": "::__brevll({0}) >> (64 - {bits})",
    "bfind": "ptx::find_top_bit({0})",
    "bfe": "ptx::extract_field({0}, {1}, {2})",
    "bfi": "ptx::insert_field({0}, {1}, {2}, {3})",
    "lop3": "ptx::look_up_bits({0}, {1}, {2}, {3})",
    "prmt": "ptx::permute({0}, {1}, {2})",
    "sad": "({0} < {1} ? ptx::Wide({1}) - {0} : ptx::Wide({0}) - {1}) + {2}",
}
#: The sources whose type is not the instruction's.
_OTHER_TYPES = {"shl": {1: "u32"}, "shr": {1: "u32"}, "mad.wide": {2: "u64"}}

_FLOATS = {
    "add": _MATH + "add({mode}, {0}, {1})",
    "sub": _MATH + "add({mode}, {0}, -{1})",
    "mul": _MATH + "multiply({mode}, {0}, {1})",
    **dict.fromkeys(("fma", "mad"), _MATH + "multiply_add({mode}, {0}, {1}, {2})"),
    "div": _MATH + "divide({mode}, {0}, {1})",
    "rcp": _MATH + "divide({mode}, {type}(1), {0})",
    "sqrt": _MATH + "square_root({mode}, {0})",
    "min": _MATH + "smaller({0}, {1})",
    "max": _MATH + "larger({0}, {1})",
    "rsqrt": "1 / ::sqrt({0})",
    "neg": "-{0}",
    "abs": "::fabs({0})",
    "copysign": "::copysign({1}, {0})",
    "ex2": "::exp2({0})",
    "lg2": "::log2({0})",
    **{name: f"::{name}({{0}})" for name in ("sin", "cos", "tanh")},
}
#: For one half, and for a pair.
_HALVES = {
    **{name: (f"__h{name}", f"__h{name}2") for name in ("add", "sub", "mul", "fma", "neg", "abs")},
    **{name: (f"__h{name}", f"__h{name}2") for name in ("min", "max")},
    "ex2": ("hexp2", "h2exp2"),
    "tanh": ("htanh", "h2tanh"),
}
# Those that end in u are true if either side is NaN.
_COMPARISONS = {
    "eq": "{0} == {1}",
    "ne": "{0} < {1} || {0} > {1}",
    **dict.fromkeys(("lt", "lo"), "{0} < {1}"),
    **dict.fromkeys(("le", "ls"), "{0} <= {1}"),
    **dict.fromkeys(("gt", "hi"), "{0} > {1}"),
    **dict.fromkeys(("ge", "hs"), "{0} >= {1}"),
    "equ": "!({0} < {1} || {0} > {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "{0} == {0} && {1} == {1}",
    "nan": "{0} != {0} || {1} != {1}",
}


def _sources(instruction: Instruction, formula: str) -> list[str]:
    count = sum(f"{{{number}}}" in formula for number in range(4))
    return instruction.split(count + 1)[1:]


def _mode(modifier: str) -> str:
    return f"{_MATH}Round::{_ROUNDINGS[modifier[:2] or 'rn']}"


def _of_integers(instruction: Instruction, kind: str) -> str:
    variant = [instruction.take("lo|hi|wide|l|r"), instruction.take("wrap|clamp")]
    name = ".".join([instruction.opcode, *filter(None, variant)])
    if name not in _INTEGERS:
        raise Lacking
    sources = [
        instruction.value(source, _OTHER_TYPES.get(name, {}).get(number, kind))
        for number, source in enumerate(_sources(instruction, _INTEGERS[name]))
    ]
    return _INTEGERS[name].format(*sources, bits=bits_in(kind))


def _of_floats(instruction: Instruction, kind: str) -> str:
    if not (formula := _FLOATS.get(instruction.opcode)):
        raise Lacking
    instruction.take("approx|full")
    flush = "ptx::flushed" * (bool(instruction.take("ftz")) and kind == "f32")
    sources = [f"{flush}({instruction.value(s, kind)})" for s in _sources(instruction, formula)]
    result = formula.format(*sources, mode=_mode(instruction.take(*_ROUNDINGS)), type=TYPES[kind])
    clamp = f"{_MATH}saturated" * bool(instruction.take("sat"))
    return f"{clamp}({flush}({TYPES[kind]}({result})))"


def _of_halves(instruction: Instruction, kind: str) -> str:
    opcode = instruction.opcode
    if opcode not in _HALVES:
        raise Lacking
    instruction.take("rn|approx")
    if kind.startswith("bf"):
        instruction.needs = 80 if opcode in ("fma", "min", "max", "neg", "abs") else 90
    elif opcode in ("min", "max"):
        instruction.needs = 80
    function = _HALVES[opcode][kind.endswith("x2")]
    if opcode in ("add", "sub", "mul", "fma") and (clamp := instruction.take("sat|relu")):
        function += f"_{clamp}"
    return f"{function}({', '.join(instruction.value(s, kind) for s in instruction.operands[1:])})"


def compute(instruction: Instruction) -> str:
    kind = instruction.take_type()
    of = _of_halves if "f16" in kind else _of_floats if is_float(kind) else _of_integers
    return instruction.set(instruction.split(2, 3, 4, 5)[0], of(instruction, kind))


def move(instruction: Instruction) -> str:
    kind = instruction.take_type()
    targets, sources = map(instruction.vector, instruction.split(2))
    if len(sources) > 1:
        width = bits_in(kind) // len(sources)
        parts = [instruction.value(source, f"b{width}") for source in sources]
        packed = " | ".join(f"::uint64_t({part}) << {width * i}" for i, part in enumerate(parts))
        return instruction.set(targets[0], packed)
    whole, width = instruction.value(sources[0], kind), bits_in(kind) // len(targets)
    return f"const ::uint64_t whole = ptx::bits_of({whole}); " + " ".join(
        instruction.set(target, f"whole >> {width * i}") for i, target in enumerate(targets)
    )


def compare(instruction: Instruction) -> str:
    formula, kind = _COMPARISONS[instruction.require(*_COMPARISONS)], instruction.take_type()
    joins = {"and": "&", "or": "|", "xor": "^", "": ""}[instruction.take("and|or|xor")]
    targets, *sources = instruction.split(3 + bool(joins))
    if kind.endswith("x2"):
        raise Lacking
    holds = formula.format(*(instruction.value(source, kind) for source in sources[:2]))
    other = joins and f" {joins} {instruction.value(sources[2], 'pred')}"
    return f"const bool holds = {holds}; " + " ".join(
        instruction.set(target.strip(), f"{sign}holds{other}")
        for target, sign in zip(targets.split("|"), ("", "!"), strict=False)
    )


def select(instruction: Instruction) -> str:
    kind, (target, a, b, condition) = instruction.take_type(), instruction.split(4)
    choices = f"{instruction.value(a, kind)} : {instruction.value(b, kind)}"
    return instruction.set(target, f"{instruction.value(condition, 'pred')} ? {choices}")


def dot_bytes(instruction: Instruction) -> str:
    kinds, (target, *factors, addend) = (
        [instruction.take_type() for _ in "ab"],
        instruction.split(4),
    )
    products = [
        " * ".join(
            f"int({TYPES[kind[0] + '8']}({instruction.bits(factor)} >> {8 * byte}))"
            for kind, factor in zip(kinds, factors, strict=True)
        )
        for byte in range(4)
    ]
    return instruction.set(target, " + ".join([instruction.bits(addend), *products]))


def _rounded(kind: str, mode: str, exact: str) -> str:
    if "f16" in kind:
        return f"{TYPES[kind]}::rounded({mode}, {exact})"
    return f"{_MATH}to_real<{TYPES[kind]}>({mode}, {exact})"


def convert(instruction: Instruction) -> str:
    to, kind = instruction.take_type(), instruction.take_type()
    target, *sources = instruction.split(2 + to.endswith("x2"))
    flush = "ptx::flushed" if instruction.take("ftz") else ""
    widen = "double" if kind == "f64" else f"{flush}(float" if is_float(kind) else ""
    values = [f"{widen}({instruction.value(s, kind)}){')' * ('(' in widen)}" for s in sources]
    instruction.needs = 80 * (to in ("tf32", "bf16", "bf16x2", "f16x2"))
    if to == "tf32":
        instruction.require("rna")
        return instruction.set(target, f"ptx::to_tf32({values[0]})")
    rounding = instruction.take("r[nzmp]i?")
    mode = _mode(rounding)
    if to.endswith("x2"):  # the first source is the upper half
        high, low = (_rounded(to[:-2], mode, value) for value in values)
        result = f"{TYPES[to]}({low}, {high})"
    elif is_float(to):
        whole = {"rni": "::nearbyint", "rzi": "::trunc", "rmi": "::floor", "rpi": "::ceil"}
        result = _rounded(to, mode, f"{whole.get(rounding, '')}({values[0]})")
        result = f"{flush}({result})" if to == "f32" else result
        if to != "f64" and instruction.take("sat"):
            result = f"{TYPES[to]}({_MATH}saturated({result}))"
    elif instruction.take("sat") or is_float(kind):
        if not is_float(kind) and bits_in(to) == 64:
            raise Lacking
        result = f"{_MATH}to_integer<{TYPES[to]}>({mode}, {values[0]}, {kind == 'f64':d})"
    else:
        result = f"{TYPES[to]}({values[0]})"
    return instruction.set(target, result)


TRANSLATORS = {
    **dict.fromkeys([name.partition(".")[0] for name in (*_INTEGERS, *_FLOATS)], compute),
    **{"mov": move, "setp": compare, "selp": select, "cvt": convert, "dp4a": dot_bytes},
}
