"""PET tracers and their spellings."""

import re

DEFAULT_TRACER = "FDG"
_SPELLINGS = {
    "FDG": "fdg|deoxyglucose",
    "PIB": "pib|pittsburgh",
    "AV45": "av45|^av$|florbetapir|fbp|amyvid",
    "FBB": "fbb|florbetaben|neuraceq",
    "FMM": "fmm|flute|vizamyl",
    "NAV4694": "nav4694|azd4694|^nav$",
    "AV1451": "av1451|flortaucipir|ftp|t807|^t80$|tauvid",
    "MK6240": "mk6240|^m62$",
    "PI2620": "pi2620|^p26$",
    "TAU": "tau",
}
#: Words of a PET series' description that name no tracer.
_ACQUISITION_WORD = re.compile(
    r"adni\d?|pet|ct|petct|brain|head|raw|static|dyn(amic)?|emission|recon\w*|iter\w*|osem\w*|tof"
    r"|psf|(ct|n)?ac|avg|averaged?|sum(med)?|frames?|min|mm|(high|low)res|hrrt|siemens|philips|ge"
    r"|\d+(d|mm|min|i|s|x\d+\w*|i\d+s)?|"
)


def find_stated_tracer(description: str) -> str:
    """Return the tracer in the name of a series, known or not, or "" if it states none."""
    if tracer := find_tracer(description):
        return tracer
    # ADNI and SCAN write the tracer before the processing steps, and none for FDG.
    words = re.split(r"[\W_]+", re.split(r"co.?reg", description.casefold())[0])
    stated = [word for word in words if not _ACQUISITION_WORD.fullmatch(word)]
    return normalise_tracer(next(iter(stated), ""))


def find_tracer(text: str) -> str | None:
    """Return the known tracer that `text` mentions: 'FDG' for '[18F]fluorodeoxyglucose'."""
    normalised = re.sub(r"[\W_]", "", text.casefold())
    matches = (name for name, pattern in _SPELLINGS.items() if re.search(pattern, normalised))
    return next(matches, None)


def normalise_tracer(spelling: str) -> str:
    """Return one name for all spellings of a tracer, or "" if none is stated."""
    normalised = re.sub(r"[\W_]", "", spelling).upper()
    return find_tracer(spelling) or ("" if normalised in ("NA", "UNKNOWN", "NONE") else normalised)
