"""Masks the secrets in command lines and source files. See docs/recording.md.

A secret is known by the name that it is given to, by its place in a URL, or by its prefix. "Token"
and "key" are everyday words in machine learning, so the word before them decides.

An argument can be megabytes long, so every pattern that can fail after a long match is anchored to
the start of a word, and a value is never scanned twice.

A pattern that few commands need is kept as text, so that a launch does not wait for it to compile.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from functools import lru_cache

# Every name that can be a secret's has one of these. Searching for them spares most names the rest.
_STEMS = re.compile("pass|pw|secret|cred|auth|token|key|cookie|sig|jwt|pat", re.IGNORECASE)

_SECRET = r"\w*(passwords?|passwd|passphrase|passcode|secrets?)|credentials?|authorization"
_AMBIGUOUS = "tokens?|keys?|pass|pwd?|auth|creds?|cookies?|sig|signature|jwt|pat"
_SECRET_QUALIFIER = (
    "api|access|auth|oauth|bearer|refresh|session|security|private|secret|signing|encryption|"
    "license|master|account|subscription|client|admin|root|user|db|pg|mysql|redis|smtp|ssh|proxy|"
    "hf|hub|huggingface|wandb|comet|neptune|mlflow|openai|anthropic|ngc|aws|github|gh|gitlab|slack"
)
_PLAIN_QUALIFIER = (
    "pad|padding|eos|bos|eot|eod|unk|sep|cls|mask|special|start|end|stop|first|last|next|new|max|"
    "min|num|n|per|top|image|img|video|audio|placeholder|initializer|prompt|class|think|blank|"
    "sort|cache|primary|partition|group|label|text|json|input|output|metric|public|"
    "forward|backward|single|multi|one|two|second"
)
# A name that ends in one of these says where a secret is, or what it is like.
_ABOUT = (
    "file|path|dir|env|var|name|stdin|fd|url|uri|endpoint|type|mode|method|format|len|length|size|"
    "count|limit|ttl|timeout|expiry|budget|dim|ids?|index|py|sh|json|ya?ml|txt|pem"
)
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_RUN_TOGETHER = f"({_SECRET_QUALIFIER})({_AMBIGUOUS})"
_SWITCH_VERBS = ("no", "use", "ask", "with", "without", "enable", "disable", "skip", "require")
_LONGEST_NAME = 100

_SWITCH_VALUE = "(?i)true|false|none|null"
_SETTING_VALUE = r"yes|no|on|off|auto|all|-?\d{1,4}|\d\.\d{1,9}|<[^<>]{1,30}>"
_WORD_OR_PATH = r"[A-Za-z_-]{1,15}|[a-z_.-]{1,40}|(~|\.{0,2})/[a-z\d_./-]{0,200}"

MASK = "***"

# A command is scanned as one text, with a NUL between its arguments. No value reaches past one.
_BREAK = "\0"

_ISSUED_TOKEN = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:hf_|api_org_|gh[pousr]_|[rs]k_live_|[rs]k_test_)[A-Za-z0-9]{16,}
        | (?:npm_|gsk_|r8_|xai-|pplx-|dapi|tml-)[A-Za-z0-9]{32,}
        | (?:github_pat_|glpat-|nvapi-|wandb_v1_|pypi-Ag|tskey-|xox[abeprs]-|ya29\.|AIza)[\w-]{16,}
        | sk-(?:(?:proj|ant|or|svcacct|admin)-[\w-]{16,}|[A-Za-z0-9]{16,}[\w-]*)
        | A[KS]IA[A-Z0-9]{16}
        | (?<![_-])eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]*
    )""",
    re.VERBOSE | re.ASCII,
)
# In each of these patterns, the group `secret` is masked.
_IN_PLACE = [
    # The password of a URL, which people paste without escaping its @ or its /.
    r"""://[^\s\0/:]*:(?P<secret>[^\s\0/"']+|(?!\d+[/?])[^\s\0@"']{1,128})@""",
    # A token in the place of a URL's user.
    r"""https?://(?P<secret>[^\s\0/:@"']+(?=@)|[^\s\0/:@"']{20,}(?=:\**@))""",
    r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<secret>[\w/-]+)",
    r"PRIVATE KEY-----(?P<secret>(?:[\w\s+/=\\:,]|-(?!-)){32,})",
]
_IN_COMMAND = [
    # A proxy's user:password@host, as opposed to a container's image:tag@sha256:digest.
    r"""(?<![^\s\0="'])[\w.-]+:(?P<secret>[^\s\0/:@="']+)@(?!sha256:)[\w.-]""",
    # curl's -u user:password, as opposed to Docker's -u uid:gid.
    r"""(?<![^\s\0])(?:-[uU]|--(?:proxy-)?user)[ \0=]["']?[\w.@-]*:(?!\d{1,5}(?![^\s\0]))"""
    r"""(?P<secret>[^\s\0"']+)""",
    r"""\b(?:sshpass|login(?:[ \0][^\s\0]{1,99}){0,4}?)[ \0]-p[ \0]?["']?(?P<secret>[^\s\0"']+)""",
    r"\blogin[ \0](?:--relogin[ \0])?(?P<secret>(?:local-)?[A-Za-z0-9]{32,})",
    r"\b[Bb]earer[ \0]+(?P<secret>[\w.~+/=-]{8,})",
]

_NAME = re.compile(r"[\w.-]+")
# What joins a name to its value: `a=b`, `"a": b`, `env["a"] = b`, `--a b` or `"--a", "b"`.
_JOINT = r"""(?x)(?:\\*["']\]?)?[ \t]*(?:(?P<equals>=(?!=))|(?P<colon>:(?!//)))[ \t]*
    | (?P<argument>\0) | (?:\\*["'],[ \t]*|["']?(?:\s|\\\n)+)"""
_OPTION = r"""\\*["']?(?:--|-[a-z][a-z_-]*(?![^\s\0="']))"""
_SHELL_SCRIPT_FLAG = r"(?:\0-[a-z]{0,3}c|\0--command|\0--wrap)\0\Z"
_AUTH_SCHEME = r"(?i)\0?(?:(?:bearer|basic|token|digest|apikey)[ \0]+)?"
_OPENING_QUOTE = r"""\\{0,7}["']"""
_REST_OF_ARGUMENT = r"[^\0]*"
_REST_OF_HEADER = r"""[^\0\n"'\\]*"""
_LIST = r"\[[^\0\]]*\]?"
_BARE_FIELD = r"""[^\s\0,}"']*"""
# A quote that is followed by a space or a bracket closes the string that the word stands in.
_SHELL_WORD = r"""(?x)(?:[^\s\0;&|"'\\]+ | \\[^\0"'] | "(?![\s,)}\]])[^\0"]*"
    | '(?![\s,)}\]])[^\0']*' | \\["'](?![\s,)}\]]))*"""
# This is `a = "b"` and `"a": "b"`, or a default, as in `getenv("a", "b")` and argparse's.
_ASSIGNED_LITERAL = r"""(?x)(?<![\w.-])(?P<name>[\w.-]+)
    (?: (?:["']\]?)?(?:[ ]*:[ ]*str)?[ ]*[=:]
      | (?P<default>["'](?:\)[ ]or|,(?:[ ]*type=str,)?(?:[ ]*default=)?)(?=[ ]*["'][\w+/=.-]{16}))
    )[ ]*[bfr]?(?P<quote>["'])(?P<secret>[^\n"']+)(?P=quote)"""
# A script also spells secrets out in the commands that it runs and the environment that it sets.
_IN_SCRIPT = [
    r"""(?:(?<![\w-])--|export[ ])(?P<name>[\w.-]{1,100})
        (?: =(?:\\?["'](?=\w))? | ["'],[ ]?["'] | [ ](?=[a-zA-Z_]{0,99}\d) )
        (?P<secret>\w[^\s"'\\]*)""",
    r"""(?:setdefault|[sg]etenv|putenv|environ\.get)\(["'](?P<name>[\w.-]{1,100})["'],
        [ ]?["'](?P<secret>[^\n"']+)""",
]

_RANDOM = r"(?=.*\d)(?=.*[A-Za-z\d]{12})[\w+/=.-]{16,4096}"


class Secrecy(enum.Enum):
    """How surely a name's value is a secret."""

    NONE = enum.auto()
    POSSIBLE = enum.auto()  # --routing-key
    LIKELY = enum.auto()  # --token
    CERTAIN = enum.auto()  # --api-key

    def covers(self, value: str) -> bool:
        """The surer the name, the fewer values are let through. All of those are short."""
        if self is Secrecy.NONE or re.fullmatch(_SWITCH_VALUE, value):
            return False
        if self is Secrecy.CERTAIN:
            return True
        is_word = self is Secrecy.POSSIBLE and re.fullmatch(_WORD_OR_PATH, value)
        return not (is_word or re.fullmatch(_SETTING_VALUE, value))


@lru_cache(maxsize=256)
def secrecy(name: str) -> Secrecy:
    if not _STEMS.search(name):
        return Secrecy.NONE
    words = _words(name[-_LONGEST_NAME:])
    if not words or re.fullmatch(_ABOUT, words[-1]):
        return Secrecy.NONE
    *earlier, last = map(_of_word, ["", *words], words)
    if last is Secrecy.NONE:
        # API_KEY_PROD is a secret, and --token-dropout is not.
        return Secrecy.LIKELY if Secrecy.CERTAIN in earlier else Secrecy.NONE
    if words[0] in _SWITCH_VERBS or name == "PWD":
        return Secrecy.POSSIBLE  # What follows --use-auth-token is seldom its value.
    return Secrecy.LIKELY if last is Secrecy.POSSIBLE and name.isupper() else last


def _words(name: str) -> list[str]:
    """Split hfToken, HF_TOKEN, --hf-token and hftoken alike."""
    words: list[str] = []
    for word in map(str.lower, re.findall(_WORD, name)):
        joined = re.fullmatch(_RUN_TOGETHER, word)
        words += joined.groups() if joined else [word]
    return words


def _of_word(qualifier: str, word: str) -> Secrecy:
    if re.fullmatch(_SECRET, word):
        return Secrecy.CERTAIN
    if not re.fullmatch(_AMBIGUOUS, word) or re.fullmatch(_PLAIN_QUALIFIER, qualifier):
        return Secrecy.NONE
    if word in ("tokens", "keys"):
        return Secrecy.LIKELY if qualifier in ("api", "auth", "access") else Secrecy.NONE
    if re.fullmatch(_SECRET_QUALIFIER, qualifier):
        return Secrecy.CERTAIN
    return Secrecy.LIKELY if word == "token" or not qualifier else Secrecy.POSSIBLE


def mask_command(command: Sequence[str]) -> list[str]:
    """Return the arguments with MASK in the place of each secret."""
    text = _BREAK.join(command)
    masked = _mask_named_values(_mask_patterns(text, [*_IN_PLACE, *_IN_COMMAND]))
    return list(command) if masked == text else masked.split(_BREAK)


def mask_source(text: str) -> str:
    """Mask the secrets that a program spells out. Its code and its line numbers stay."""

    def literal(found: re.Match[str]) -> str:
        level = secrecy(found["name"])
        is_secret = level is Secrecy.CERTAIN and not found["default"]
        if level in (Secrecy.LIKELY, Secrecy.CERTAIN) and re.fullmatch(_RANDOM, found["secret"]):
            is_secret = True
        return _without_secret(found) if is_secret else found[0]

    def given(found: re.Match[str]) -> str:
        level, value = secrecy(found["name"]), found["secret"]
        is_likely = level is Secrecy.LIKELY and re.fullmatch(_RANDOM, value)
        is_secret = (level is Secrecy.CERTAIN or is_likely) and level.covers(value)
        return _without_secret(found) if is_secret else found[0]

    for pattern in _IN_SCRIPT:
        text = re.sub(pattern, given, text, flags=re.VERBOSE)
    # Most lines of a header hold no string, and passing them over saves most of the time.
    lines = _mask_patterns(text, _IN_PLACE).split("\n")
    return "\n".join(
        re.sub(_ASSIGNED_LITERAL, literal, line) if '"' in line or "'" in line else line
        for line in lines
    )


def _mask_patterns(text: str, patterns: Sequence[str]) -> str:
    for pattern in patterns:
        text = re.sub(pattern, _without_secret, text)
    return _ISSUED_TOKEN.sub(MASK, text)


def _without_secret(found: re.Match[str]) -> str:
    start, end = (at - found.start() for at in found.span("secret"))
    return found[0][:start] + re.sub(r"[^\r\n]+", MASK, found["secret"]) + found[0][end:]


def _mask_named_values(text: str) -> str:
    pieces, copied, at = [], 0, 0
    while name := _NAME.search(text, at):
        at = name.end()
        if _STEMS.search(name[0]) and (span := _secret_after(name)):
            pieces += [text[copied : span[0]], MASK]
            copied = at = span[1]
    return "".join([*pieces, text[copied:]])


def _secret_after(name: re.Match[str]) -> tuple[int, int] | None:
    """Return the span of the value that is given to `name`, if it is a secret."""
    text, level = name.string, secrecy(name[0])
    if level is Secrecy.NONE or not (joint := re.compile(_JOINT).match(text, name.end())):
        return None
    start = joint.end()
    before = text[max(name.start() - 16, 0) : name.start()]
    if not joint["equals"] and not joint["colon"]:
        # Without a dash, only a name such as WANDB.API_KEY takes the next word as its value.
        is_setting = level is Secrecy.CERTAIN and not name[0].isalpha() and before[-1:] != "/"
        if not (name[0].startswith("-") or is_setting) or re.compile(_OPTION).match(text, start):
            return None
    begins_argument = before.rstrip("+~")[-1:] in ("", _BREAK)
    if joint["colon"] and name[0].lower().endswith(("authorization", "cookie")):
        start = _end(_AUTH_SCHEME, text, start)
        span = _quoted(text, start) or (start, _end(_REST_OF_HEADER, text, start))
    elif joint["argument"] or (
        begins_argument and joint[0] == "=" and not re.search(_SHELL_SCRIPT_FLAG, before)
    ):
        span = start, _end(_REST_OF_ARGUMENT, text, start)
    else:
        span = _value_in_text(text, start, is_field=bool(joint["colon"]))
    return span if span[0] < span[1] and level.covers(text[span[0] : span[1]]) else None


def _value_in_text(text: str, start: int, is_field: bool) -> tuple[int, int]:
    """Return the span of a value within a shell script, a URL or JSON."""
    if text.startswith("{", start) and is_field:
        return start, start  # The object's own fields are looked at in their turn.
    if text.startswith("[", start):
        return start, _end(_LIST, text, start)
    if not (quoted := _quoted(text, start)):
        return start, _end(_BARE_FIELD if is_field else _SHELL_WORD, text, start)
    # A shell joins the pieces of 'it'\''s' into one word.
    closed = quoted[1] + quoted[0] - start
    continues = not is_field and text[closed : closed + 1] not in ",)}]"
    if continues and _BREAK not in text[quoted[1] : closed]:
        end = _end(_SHELL_WORD, text, closed)
        return (start, end) if end > closed else quoted
    return quoted


def _quoted(text: str, start: int) -> tuple[int, int] | None:
    """Return the span between a quote at `start`, which may itself be escaped, and its partner."""
    if not (opening := re.compile(_OPENING_QUOTE).match(text, start)):
        return None
    ending = re.compile(rf"(?<!\\){re.escape(opening[0])}|\0").search(text, opening.end())
    return opening.end(), ending.start() if ending else len(text)


def _end(pattern: str, text: str, start: int) -> int:
    found = re.compile(pattern).match(text, start)
    return found.end() if found else start
