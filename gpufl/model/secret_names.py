"""Judges whether the name of an option, a variable or a field says that its value is a secret.

"Token" and "key" are everyday words in machine learning, so the word before them decides.
"""

from __future__ import annotations

import enum
import re
from functools import lru_cache

# Every name that can be a secret's has one of these. Searching for them spares most names the rest.
STEMS = re.compile("pass|pw|secret|cred|auth|token|key|cookie|sig|jwt|pat", re.IGNORECASE)

_SECRET = re.compile(
    r"\w*(passwords?|passwd|passphrase|passcode|secrets?)|credentials?|authorization"
)
_AMBIGUOUS = "tokens?|keys?|pass|pwd?|auth|creds?|cookies?|sig|signature|jwt|pat"
_SECRET_QUALIFIER = (
    "api|access|auth|oauth|bearer|refresh|session|security|private|secret|signing|encryption|"
    "license|master|account|subscription|client|admin|root|user|db|pg|mysql|redis|smtp|ssh|proxy|"
    "hf|hub|huggingface|wandb|comet|neptune|mlflow|openai|anthropic|ngc|aws|github|gh|gitlab|slack"
)
_PLAIN_QUALIFIER = re.compile(
    "pad|padding|eos|bos|eot|eod|unk|sep|cls|mask|special|start|end|stop|first|last|next|new|max|"
    "min|num|n|per|top|image|img|video|audio|placeholder|initializer|prompt|class|think|blank|"
    "sort|cache|primary|partition|group|label|text|json|input|output|metric|public|"
    "forward|backward|single|multi|one|two|second"
)
# A name that ends in one of these says where a secret is, or what it is like.
_ABOUT = re.compile(
    "file|path|dir|env|var|name|stdin|fd|url|uri|endpoint|type|mode|method|format|len|length|size|"
    "count|limit|ttl|timeout|expiry|budget|dim|ids?|index|py|sh|json|ya?ml|txt|pem"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_RUN_TOGETHER = re.compile(f"({_SECRET_QUALIFIER})({_AMBIGUOUS})")
_SWITCH_VERBS = ("no", "use", "ask", "with", "without", "enable", "disable", "skip", "require")
_LONGEST_NAME = 100

_SWITCH_VALUE = re.compile("true|false|none|null", re.IGNORECASE)
_SETTING_VALUE = re.compile(r"yes|no|on|off|auto|all|-?\d{1,4}|\d\.\d{1,9}|<[^<>]{1,30}>")
_WORD_OR_PATH = re.compile(r"[A-Za-z_-]{1,15}|[a-z_.-]{1,40}|(~|\.{0,2})/[a-z\d_./-]{0,200}")


class Secrecy(enum.Enum):
    """How surely a name's value is a secret."""

    NONE = enum.auto()
    POSSIBLE = enum.auto()  # --routing-key
    LIKELY = enum.auto()  # --token
    CERTAIN = enum.auto()  # --api-key

    def covers(self, value: str) -> bool:
        """The surer the name, the fewer values are let through. All of those are short."""
        if self is Secrecy.NONE or _SWITCH_VALUE.fullmatch(value):
            return False
        if self is Secrecy.CERTAIN:
            return True
        is_word = self is Secrecy.POSSIBLE and _WORD_OR_PATH.fullmatch(value)
        return not (is_word or _SETTING_VALUE.fullmatch(value))


@lru_cache(maxsize=256)
def secrecy(name: str) -> Secrecy:
    if not STEMS.search(name):
        return Secrecy.NONE
    words = _words(name[-_LONGEST_NAME:])
    if not words or _ABOUT.fullmatch(words[-1]):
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
    for word in map(str.lower, _WORD.findall(name)):
        joined = _RUN_TOGETHER.fullmatch(word)
        words += joined.groups() if joined else [word]
    return words


def _of_word(qualifier: str, word: str) -> Secrecy:
    if _SECRET.fullmatch(word):
        return Secrecy.CERTAIN
    if not re.fullmatch(_AMBIGUOUS, word) or _PLAIN_QUALIFIER.fullmatch(qualifier):
        return Secrecy.NONE
    if word in ("tokens", "keys"):
        return Secrecy.LIKELY if qualifier in ("api", "auth", "access") else Secrecy.NONE
    if re.fullmatch(_SECRET_QUALIFIER, qualifier):
        return Secrecy.CERTAIN
    return Secrecy.LIKELY if word == "token" or not qualifier else Secrecy.POSSIBLE
