"""What counts as a secret, in shell text, a log, or another program's keys.

A value is one by its name, by its place in a URL or a command, or by its own form. What a spec may
not hold is exactly what is masked in text that is shown.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

MASK = "***"

_PASSWORD = re.compile(r".*(passw(or)?d|passphrase|(?<!by)(?<!com)(?<!ask)(?<!multi)pass)|pwd?")
_CREDENTIAL = re.compile(
    r".*(secret|token|credentials?|(api|access|account|auth|private|secret)key)"
    r"|authorization|bearer|cookie|creds|jwt|pat|sas|sig|signature"
)
_KEY_TO_A_SERVICE = re.compile(
    r"access|account|admin|api|app|application|auth|client|deploy|encryption|licen[cs]e|master"
    r"|private|secret|service|shared|signing|ssh|storage|subscription"
)
_KEY_OF_DATA = re.compile(
    r"bucket|by|column|foreign|group|hash|index|join|label|left|lookup|merge|order|partition"
    r"|primary|right|row|shard|shuffle|sort|table|tag|topology|unique"
)
# As the last word of a name, these speak of a secret without being it: TOKEN_FILE, secretName.
_ABOUT = re.compile(
    r"backend|cache|class|cmd|col|columns?|command|count|dir|enabled|endpoint|env|expir\w+|field"
    r"|file|format|helper|host|len|length|lifetime|limit|location|method|mode|name|path|policy"
    r"|port|prefix|provider|ref|region|server|size|source|stdin|store|timeout|ttl|type"
    r"|ur[il]|user|username|var|version"
)
_SWITCH = re.compile(r"ask|disable|enable|max|min|no|num|require|skip|use|with")
_REFERENCE = re.compile(
    r"[$`<~]|\.{0,2}/|\{\{|file:|[\w./-]+\.(json|pem|key|crt|txt|keytab|ya?ml)$"
)
_WORDS = re.compile(r"(([A-Za-z][a-z]*|[A-Z]{2,})([_ ,./-]|$))+")
_NO_VALUE = re.compile(
    r"[01]|true|false|yes|no|on|off|none|null|unset|missing|auto|default|anon|cloud|google_default",
    re.IGNORECASE,
)

_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100})"
_VALUE = r"""(?P<value>"[^"\n]+"|'[^'\n]+'|[^\s"',;&]+)"""
_SCHEME = r"(?>(?:api-?key|aws\S*|basic|bearer|digest|negotiate|ntlm|oauth|sharedkey|token) +|)"
_SAME_COMMAND = r"\b(?:\\\n|(?!&&)[^\n;|]){0,500}?\s"
_LOGS_IN = r"\b(?:(?:docker|podman|buildah|skopeo|az|oc|oras|registry|remote) +login|twine)"
_NAMED = [
    re.compile(rf"{before}(?={_VALUE})", re.IGNORECASE)
    for before in (
        rf"{_NAME}(?:=| += +)",
        rf"(?<=\$\{{){_NAME}:[-=]",
        # A header or JSON. Elsewhere a word and a colon are prose.
        rf"""(?:^|["'{{]|-H +|--header[ =]){_NAME}["']?: *{_SCHEME}""",
        rf"(?=\w{{1,50}}[-_]|authorization){_NAME}: +{_SCHEME}",
        rf"(?:(?=--)|\bsetenv +|\bconfig(?:ure)? +set +|\blogin +\S+ +){_NAME} +(?!-)",
    )
]
_PLACED = [
    (what, re.compile(pattern))
    for what, pattern in (
        ("a URL's password", r"://[^\s/:@]*:(?P<value>[^\s/]+)@(?!sha\d+:)"),
        ("a bearer token", r"""\bBearer +(?P<value>[^\s"',;]+)"""),
        (
            "the password after a user's name",
            rf"\b(?:curl|https?(?= )){_SAME_COMMAND}"
            r"(?:-[a-zA-Z]*[uU] *|-a +|--(?:proxy-)?user[ =]+)"
            r"""["']?[^\s:"']*:(?P<value>[^\s"']+)""",
        ),
        (
            "the password after a user's name",
            r"""(?<!\S)(?:-u|--user)[ =]+["']?[A-Za-z][\w.@-]*:(?=\S*\d)(?P<value>[^\s"']+)""",
        ),
        ("the password after -p", rf"(?:\bsshpass +|{_LOGS_IN}{_SAME_COMMAND})-p *{_VALUE}"),
        ("the password after -p", rf"\b(?:mysql\w*|mariadb){_SAME_COMMAND}-p{_VALUE}"),
        ("the password after -a", rf"\bredis-cli{_SAME_COMMAND}-a +{_VALUE}"),
        (
            "the password that is piped in",
            rf"\b(?:echo|printf)(?: +-n)? +{_VALUE} *\|[^\n;|]{{0,500}}?"
            r"(?:\bkinit\b|--password-stdin|--with-token)",
        ),
        ("a private key", r"(?s)(?P<value>-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:KEY-----|\Z))"),
        (
            "an access token",
            r"(?<![\w-])(?P<value>A[KS]IA[A-Z0-9]{16}\b|(?:gh[opsur]|hf|pn[ub])_[A-Za-z0-9]{30,}"
            r"|(?:github_pat_|glpat-|xox[abps]-|AIza)[\w-]{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)",
        ),
        (
            "a webhook's address",
            r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks|webhook\.office\.com)/"
            r"""(?P<value>[^\s"']+)""",
        ),
    )
]
# A user's name may stand in these places too.
_IF_RANDOM = re.compile(
    r"""(?:https?://(?=[\w-]+:?@)|\blogin +|\s(?:-u|--user) +["']?(?=[\w-]+:(?![^\s"'])))"""
    r"(?P<value>[\w.-]+)"
)


class _Secret(NamedTuple):
    start: int
    end: int
    what: str
    """A name for it that is safe to show."""


def without_secrets(text: str) -> str:
    """For text that is shown but is not the spec's, such as the user's own prologue or a log."""
    return str(masked(text))


def masked(value: Any) -> Any:
    """A copy of text, or of lists and maps of it."""
    return _masked(value, "", [])


def sanitized(value: Any) -> Any:
    """As `masked`, without control characters: they could hide a secret, or drive a terminal."""
    return masked(_printable(value))


def has_credentials(url: str) -> bool:
    """Any part of a query may sign a URL. abfs://container@account has an @ and no secret."""
    signed = re.search(r"(?i)(^|://)[^/]*:[^/]*@|\bhttps?://([^/]*@|.*\?)", url)
    return bool(signed or secrets_in(url))


def secrets_in(value: Any) -> list[str]:
    """What to call each, without giving it away."""
    found: list[str] = []
    _masked(value, "", found)
    return list(dict.fromkeys(found))


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    if not isinstance(value, str):
        return value
    return "".join(each if each.isprintable() or each.isspace() else "?" for each in value)


def _masked(value: Any, name: str, found: list[str], before: str = "") -> Any:
    """`before` is the words of the same command that come before this one."""
    if isinstance(value, dict):
        # Kubernetes writes a variable as {name: A, value: b}.
        names = {"value": value.get("name", name)}
        return {
            _masked(key, "", found): _masked(item, str(names.get(key, key)), found)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = []
        for index, item in enumerate(value):
            earlier = map(str, reversed(value[max(index - 20, 0) : index]))
            words = list(
                takewhile(lambda word: len(word.split()) == 1 or word.endswith("\\"), earlier)
            )
            flag = words[0] if words and re.fullmatch(r"--[\w-]+", words[0]) else ""
            # `vary` lists the values of a dotted key.
            flag = "" if str(item).startswith("-") else flag
            items.append(
                _masked(
                    item,
                    flag or (name if "." in name else ""),
                    found,
                    " ".join([*reversed(words), ""]),
                )
            )
        return items
    if not isinstance(value, str | int | float):
        return value
    if _is_secret(name, str(value)):
        found.append(name)
        return MASK
    text, parts, done = before + str(value), [], len(before)
    for secret in sorted(_secrets(text)):
        if secret.start >= done:
            parts += [text[done : secret.start], MASK]
            found.append(secret.what)
        if parts:
            done = max(done, secret.end)
    return "".join([*parts, text[done:]]) if parts else value


def _secrets(text: str) -> Iterator[_Secret]:
    for pattern in _NAMED:
        for found in pattern.finditer(text):
            if _is_secret(found["name"], found["value"]):
                yield _Secret(*found.span("value"), found["name"])
    for what, pattern in _PLACED:
        for found in pattern.finditer(text):
            if _is_literal(found["value"]):
                yield _Secret(*found.span("value"), what)
    for found in _IF_RANDOM.finditer(text):
        if _is_random(found["value"]):
            yield _Secret(*found.span("value"), "an access token")


def _is_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not words or _ABOUT.fullmatch(words[-1]) or _SWITCH.fullmatch(words[0]):
        return False
    bare = value.strip("\"'").rstrip(")`")
    if not _is_literal(value) or _NO_VALUE.fullmatch(bare):
        return False
    if any(map(_PASSWORD.fullmatch, words)):
        return True
    if re.fullmatch(r"\d{1,4}", bare):
        return False
    is_a_word = bool(_WORDS.fullmatch(bare))
    if name in ("--secret", "--secret-id"):
        # Cloud tools fetch a secret by its name with these.
        return name == "--secret" and not is_a_word
    if any(map(_CREDENTIAL.fullmatch, words)):
        return True
    if "key" in words:
        kind = words[words.index("key") - 1] if words[0] != "key" else ""
        if _KEY_TO_A_SERVICE.fullmatch(kind):
            return True
        if not kind or _KEY_OF_DATA.fullmatch(kind):
            return _is_random(bare)
        return kind not in ("cache", "object", "public") and not is_a_word
    return (words[-1] == "auth" or words[-2:] == ["auth", "string"]) and not is_a_word


def _is_literal(value: str) -> bool:
    """Whether it says what the secret is, and not where."""
    bare = value.strip("\"'")
    # The shell expands nothing between single quotes, and base64 may start with a slash.
    if re.match(r"'\$[a-z0-9]", value) or (
        re.fullmatch(r"/[A-Za-z0-9+/]{39,}=*", bare) and _is_random(bare.replace("/", ""))
    ):
        return bare.count("/") < 4
    return bool(bare) and not _REFERENCE.match(bare.removeprefix("\\"))


def _is_random(value: str) -> bool:
    runs = re.findall(r"[A-Za-z0-9+]{16,}", value)
    return any(len(re.findall(r"\d[A-Za-z]|[a-z][A-Z]{2}", run)) >= 2 for run in runs)
