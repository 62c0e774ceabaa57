"""Spares an extension's binding a second compilation, when only the module's name has changed.

Each time that `load` builds again in one process, it adds a version to the name. The binding takes
longer than any kernel, and all that the name changes in it is one symbol.
"""

import gzip
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from opbook.sim.compiler.pipeline import Compilation
from opbook.sim.toolkit import engine_library
from opbook.toolchain.preprocessed import files_of_rule

_MACRO = "TORCH_EXTENSION_NAME"
_OTHER_USE = re.compile(rb"(?<!PYBIND11_MODULE\()" + _MACRO.encode())


def _key(compilation: Compilation, rule: str) -> str | None:
    """Return a digest of all but the name, or None if more than the module goes by that name."""
    flags = [flag for flag in compilation.preprocessor_flags if not flag.startswith(_MACRO)]
    facts = (engine_library(), compilation.compiler, compilation.flags, compilation.traits, flags)
    digest = hashlib.sha256(repr(facts).encode())
    for file in files_of_rule(rule, compilation.folder):
        if not file.is_file() or _OTHER_USE.search(text := file.read_bytes()):
            return None
        digest.update(text)
    return digest.hexdigest()


def to_assembly(
    compilation: Compilation, target: Path, listing: Sequence[str], compile_anew: Callable[[], str]
) -> str:
    """`listing` has the flags that write a rule for make, which names the headers."""
    names = [f.partition("=")[2] for f in compilation.preprocessor_flags if f.startswith(_MACRO)]
    if not (names and listing):
        return compile_anew()
    rule_file, kept_file = Path(listing[listing.index("-MF") + 1]), target.with_suffix(".s.gz")
    if kept_file.exists():
        kept = json.loads(gzip.decompress(kept_file.read_bytes()))
        if kept["key"] == _key(compilation, kept["rule"]):
            rule_file.write_text(kept["rule"], errors="surrogateescape")
            return re.sub(rf"PyInit_{kept['name']}\b", f"PyInit_{names[-1]}", kept["text"])
    text = compile_anew()
    rule = rule_file.read_text(errors="surrogateescape")
    if key := _key(compilation, rule):
        kept = {"key": key, "rule": rule, "name": names[-1], "text": text}
        unfinished = target.with_suffix(".s.part")
        unfinished.write_bytes(gzip.compress(json.dumps(kept).encode(), 1))
        unfinished.replace(kept_file)
    return text
