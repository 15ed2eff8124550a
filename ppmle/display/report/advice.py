"""Messages without their advice to the programmer. The reader of a report can call nothing."""

import re
from collections.abc import Iterable

_ARGUMENTS = (
    "bounds|chains|ci_kind|constraints|cov|draws|fixed|initvals|latent|likelihood|logcdf|"
    "max_iterations|method|model|null|penalty|pi_prob|priors|quadrature|reml|sample_kwargs|starts|"
    "target_accept|transform|tune|var_names|weights"
)
_ARGUMENT = rf"(?<![\w\[])({_ARGUMENTS})="
_FUNCTION = r"\b(?:ppmle|pm|az|fit|comparison)\.[a-zA-Z_][\w.]*\w|\b(?:with_cov|load|simulate)\("
_CODE = re.compile(rf"{_ARGUMENT}|{_FUNCTION}|\btarget_accept\b")
# A command, perhaps after its purpose or its condition: "To lift the bound, use ...".
_COMMAND = re.compile(
    r"(?:(?:to|if|for) .*?, )?(?:or |and |then )?(?:add|ask|break|call|check|declare|drop|fit|give|"
    r"hold|increase|keep|load|name|narrow|pass|raise|run|sample|search|see|set|sum|try|use)\b",
    re.IGNORECASE,
)
# What has code as its subject says what the code would do: "ppmle.confint(fit) gives ...".
_OFFER = re.compile(
    rf"(?:{_CODE.pattern})\S*(?: \S+)? (?:asks|draws|gives|has|lists|raises|shows|would)\b"
)
# What states a fact is kept, with the code put into words.
_IN_WORDS = {
    r"given in bounds=": "that the analyst set",
    r"\bfixed=(?![\w{])": "fixed values",
    r"\bpenalty=(?![\w\"])": "a penalty",
    r"\bpm\.sample\b": "PyMC's sampler",
    r"\bppmle\.sample\b": "ppmle",
    rf"{_ARGUMENT}(?=[\s.,;:]|$)": r"\1",
}


def for_reader(message: str) -> str:
    """The message without any clause that tells its reader what to call or to pass."""
    sentences = (_without_advice(each) for each in re.split(r"(?<=\.)\s+", message.strip()))
    return " ".join(filter(None, sentences))


def all_for_reader(messages: Iterable[object]) -> list[str]:
    """Each once, and none that was nothing but advice."""
    return list(dict.fromkeys(filter(None, (for_reader(str(each)) for each in messages))))


def _without_advice(sentence: str) -> str:
    if not _CODE.search(sentence):
        return sentence
    # A colon inside braces or brackets is part of the code.
    first, *rest = re.split(r"([;:] (?![^{]*})(?![^(]*\))|, and )", sentence.removesuffix("."))
    kept, is_dropping = "", False
    for joint, clause in zip(["", *rest[::2]], [first, *rest[1::2]], strict=True):
        is_advice = _CODE.search(clause) and (_COMMAND.match(clause) or _OFFER.match(clause))
        is_dropping = bool(is_advice) or (is_dropping and joint == ", and ")
        if not is_dropping:
            is_new_start = not kept and joint
            kept += clause[:1].upper() + clause[1:] if is_new_start else joint + clause
    for code, words in _IN_WORDS.items():
        kept = re.sub(code, words, kept)
    return kept and kept + "."
