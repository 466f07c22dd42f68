"""Shortens kernel names so that they can be read, say what the kernel does, and stay distinct.

A name loses its return type, namespaces and parameters. If it is still long, it is abridged to the
template arguments that name its operation and its element type. Names that are then alike get
marks, which are the words or numbers in which they differ: `fill<FillFunctor, float> [4]`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

# These four are lengths in characters.
LIMIT = 80
KEPT_WHOLE = 50  # A name this short keeps all its template arguments.
_ABRIDGED_LENGTH = 64
_PARSED_LENGTH = 8000  # The rest of a longer name is ignored.
_MOST_MARKS = 2
_TAG_DIGITS = range(3, 17)

# A function that is only called "kernel" needs its namespace.
_NAMESPACE = re.compile(r"\(anonymous namespace\)::|<unnamed>::|\b\w{1,100}::(?!kernel(?:<|$))")
_TOKEN = re.compile(r"\w+|#\d+")
_WORD = re.compile(r"\b[A-Za-z_]\w{2,}")
_CAST = re.compile(r"\([\w ]{1,100}\)(?=-?\d)")
_CALL_OPERATOR = re.compile(r"operator\(\)|\{lambda\(")
# These entry points only run the kernel that their template argument names.
_TRAMPOLINE = re.compile(r"(?:Kernel2?|device_kernel)<")
_GENERIC_LOOP = re.compile(r"elementwise_kernel|multi_tensor_apply")
_TEMPLATE = re.compile(r"(\w+)<([^<>]*)>( \[[^][]*\])?")
_BOILERPLATE = re.compile(
    r"(?<=^cudnn)_generated_fort_native_|(?<=^autograd)::engine::evaluate_function:"
)
# PyTorch's foreach kernels name the arity first, and the operation after it.
_ARITY = re.compile(r"(?:Unary|Binary|Ternary|Pointwise)Op\w*Functor")
_ELEMENT = re.compile(r"(?i)float|double|long|bool|(?:__nv_|__)?(?:b?float\d|half|fp[48])\w*")
# These words are among the template arguments of many kernels, and say nothing about any.
_PLUMBING = re.compile(
    r"true|false|void|const|int|unsigned|signed|char|short|lambda|operator|auto|type|tuple|"
    r"[aA]rray|integral_constant|enable_\w+|\w*OffsetCalculator|(?:Load|Store)With(?:out)?Cast|"
    r"TensorIterator\w*|gpu_\w*kernel\w*|(?:[AB]Unary|Binary|Opaque\w*)Functor|ReduceOp|"
    r"func_wrapper_t|TensorListMetadata|TensorListScalarListMetadata|OpaqueType|Layout|"
    r"\w+Major|\w+[tT]raits|TensorInfo|identity_decomposer_t|\w+_iterator|ScanTileState|Policy\d+|\w+_policy_hub|policy_hub\w*"
)


def short_names(names: Iterable[str], limit: int = LIMIT) -> dict[str, str]:
    """Return each kernel's short name. Those that marks do not tell apart get a running number."""
    shorts = described(names)
    groups = _cut_alike(shorts, limit)
    fitted, taken = {}, set(groups)
    for text, members in groups.items():
        number = 0
        for name in members:
            label = text
            while len(members) > 1 and label in taken:
                number += 1
                label = _followed_by(shorts[name], str(number), limit)
            fitted[name] = label
            taken.add(label)
    return {name: fitted[name] for name in shorts}


def described(names: Iterable[str]) -> dict[str, str]:
    """Return each name abridged and with its marks, but not yet cut to any width."""
    heads = {name: _head(name) for name in names}
    groups = defaultdict(list)
    for name, head in heads.items():
        groups[_abridge(head)].append(name)
    shorts = {}
    for abridged, members in groups.items():
        marks = _marks({name: _TOKEN.findall(heads[name]) for name in members}, _MOST_MARKS)
        for name in members:
            shorts[name] = f"{abridged} [{', '.join(marks[name])}]" if marks[name] else abridged
    return {name: shorts[name] for name in heads}


def fit_names(shorts: Mapping[str, str], limit: int) -> dict[str, str]:
    """Cut each short name to `limit` characters, and tag those that are then alike.

    A tag depends on the full name alone. A running number would stand for another kernel at
    another width, under a filter or in a diff.
    """
    fitted = {}
    for text, members in _cut_alike(shorts, limit).items():
        if len(members) == 1:
            fitted[members[0]] = text
            continue
        tags = {name: tag_of(name) for name in members}
        digits = next(
            n for n in _TAG_DIGITS if len({tag[:n] for tag in tags.values()}) == len(tags)
        )
        fitted |= {name: _followed_by(shorts[name], tags[name][:digits], limit) for name in members}
    return {name: fitted[name] for name in shorts}


def tag_of(name: str) -> str:
    """Return the hexadecimal digits from whose start a kernel's tag is taken."""
    import hashlib  # It loads OpenSSL, which a launch does not need.

    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _cut_alike(shorts: Mapping[str, str], limit: int) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, short in shorts.items():
        groups[cut(short, limit)].append(name)
    return groups


def _followed_by(short: str, mark: str, limit: int) -> str:
    return f"{cut(short, max(limit - len(mark) - 2, 3))} #{mark}"


def cut(text: str, limit: int) -> str:
    """Cut a short name to `limit` characters, giving up first what says least.

    That is known boilerplate, then the name of a generic loop, then the later template arguments,
    and last the middle of the text.
    """
    if len(text) > limit:
        text = _BOILERPLATE.sub("...", text)
    if len(text) <= limit:
        return text
    if template := _TEMPLATE.fullmatch(text):
        base, arguments = template[1], template[2].split(", ")
        least, fewest = (8, 1) if _GENERIC_LOOP.search(base) else (len(base), 0)
        counts = range(min(len(arguments), limit), fewest - 1, -1)
        for marks, count in product((template[3] or "", ""), counts):
            rest = f"<{', '.join(arguments[:count]) or '...'}>{marks}"
            if (room := limit - len(rest)) >= least:
                return (base if len(base) <= room else f"{base[: room - 3]}...") + rest
    tail = min(limit // 5, 12)  # Variants of a kernel often differ only at the end.
    return f"{text[: max(limit - tail - 3, 0)]}...{text[len(text) - tail :]}"


def _head(name: str) -> str:
    """Return the name without its return type, namespaces and parameters."""
    depth, end = 0, len(name)
    if name.endswith(")"):
        for bracket in reversed(list(re.finditer(r"[()]", name[-_PARSED_LENGTH:]))):
            depth += 1 if bracket[0] == ")" else -1
            if depth == 0:
                end = (max(len(name) - _PARSED_LENGTH, 0) + bracket.start()) or end
                break
    head = name[: min(end, _PARSED_LENGTH)].removeprefix("void ")
    if head.startswith("std::enable_if<"):
        head = head.partition(">::type ")[2] or head
    return _CAST.sub("", _NAMESPACE.sub("", head)).replace(" >", ">") or name[:_PARSED_LENGTH]


def _abridge(head: str) -> str:
    """Keep of a long name's template arguments only the operations and the element type."""
    base, bracket, arguments = head.partition("<")
    trampoline = _TRAMPOLINE.match(head)
    if not bracket or (len(head) <= KEPT_WHOLE and not trampoline and "{" not in head):
        return head
    # A lambda is named by the function around it, whose parameters say nothing.
    arguments = _CALL_OPERATOR.sub(" ", arguments)
    arguments = re.sub(r"(?<=[\w>])\([^()]*\)", "", arguments)
    words = [
        word for word in dict.fromkeys(_WORD.findall(arguments)) if not _PLUMBING.fullmatch(word)
    ]
    elements = [word for word in words if _ELEMENT.fullmatch(word)]
    elements.sort(key=lambda word: word == "bool")  # A bool is usually the type of a mask.
    operations = [word for word in words if word not in elements]
    operations = [word for word in operations if not _ARITY.fullmatch(word)] or operations
    if trampoline and operations:
        base = operations.pop(0)
    chosen = operations[:1]
    for word in (*elements[:1], *operations[1:2]):
        if len(base) + len(", ".join([*chosen, word])) + 2 <= _ABRIDGED_LENGTH:
            chosen.append(word)
    chosen.sort(key=lambda word: word in elements)
    return f"{base}<{', '.join(chosen)}>" if chosen else base


def could_be_abridged(words: Sequence[str]) -> bool:
    """Return whether these could be abridged arguments: operations, and then an element type."""
    return all(map(_is_telling, words)) and not any(map(is_element_type, words[:-1]))


def is_element_type(word: str) -> bool:
    return bool(_ELEMENT.fullmatch(word))


def _marks(tokens: dict[str, list[str]], depth: int) -> dict[str, list[str]]:
    """Return, for each name, up to `depth` tokens in which it differs from the others."""
    marks: dict[str, list[str]] = {name: [] for name in tokens}
    if len(tokens) < 2 or not depth:
        return marks
    # A word that only some of the names have says more than a number does.
    everywhere = set.intersection(*map(set, tokens.values()))
    keys = {
        name: next((t for t in own if t not in everywhere and _is_telling(t)), "")
        for name, own in tokens.items()
    }
    if len(set(keys.values())) < 2:
        columns = enumerate(zip(*tokens.values(), strict=False))
        if (at := next((at for at, column in columns if len(set(column)) > 1), None)) is None:
            return marks
        keys = {name: own[at] for name, own in tokens.items()}
    parts: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for name, key in keys.items():
        parts[key][name] = tokens[name]
    for key, part in parts.items():
        for name, more in _marks(part, depth - 1).items():
            marks[name] = [key, *more] if key else more
    return marks


def _is_telling(token: str) -> bool:
    return bool(_WORD.fullmatch(token)) and not _PLUMBING.fullmatch(token)
