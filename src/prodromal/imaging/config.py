"""The options that determine preprocessing results, and their stored form."""

from dataclasses import dataclass
from pathlib import Path

from prodromal.cohort.cohort import PREPROCESSING_FORMAT
from prodromal.errors import InputError, format_list

#: Increment with any change to the numbers, so that stored results are recomputed and not reused.
ALGORITHM_VERSION = 1

REFERENCE_REGIONS = ("pons", "cerebellum", "brain")
MIN_FWHM_MM, MAX_FWHM_MM = 1, 20


@dataclass(frozen=True, kw_only=True)
class PreprocessingConfig:
    """The keywords of `preprocess` that have the same names."""

    atlas: Path | None = None
    reference: str = "pons"
    pet_fwhm: float | None = None
    smooth_to: float | None = None
    pvc: bool = False

    def __post_init__(self) -> None:
        if self.reference not in REFERENCE_REGIONS:
            raise InputError(
                f"`reference` is '{self.reference}'. It can be {format_list(REFERENCE_REGIONS)}."
            )
        for keyword, fwhm in {"pet_fwhm": self.pet_fwhm, "smooth_to": self.smooth_to}.items():
            if fwhm is not None and not MIN_FWHM_MM <= fwhm <= MAX_FWHM_MM:
                raise InputError(
                    f"`{keyword}` is {fwhm:g}. Give {MIN_FWHM_MM} to {MAX_FWHM_MM} mm."
                )

    def validate_pet_resolution(self) -> None:
        """Raise if `pvc` or `smooth_to` cannot be applied to a scan of resolution `pet_fwhm`."""
        if self.pet_fwhm is None and (self.pvc or self.smooth_to):
            raise InputError(
                f"`{'pvc' if self.pvc else 'smooth_to'}` needs the scan's resolution. "
                "Give it with `pet_fwhm`, or in a column 'pet_fwhm'."
            )
        if self.pet_fwhm and self.smooth_to and self.smooth_to < self.pet_fwhm:
            raise InputError(
                f"a resolution of {self.pet_fwhm:g} mm cannot be smoothed to "
                f"{self.smooth_to:g} mm. Raise `smooth_to`."
            )

    def serialise_options(self) -> dict[str, object]:
        """Return the options under their stored keys. Cache keys depend on order and types."""
        return {
            "atlas": self.atlas and str(self.atlas.absolute()),
            "reference": self.reference,
            "pet_fwhm": self.pet_fwhm and float(self.pet_fwhm),
            "smooth_to": self.smooth_to and float(self.smooth_to),
            "pvc": bool(self.pvc),
        }

    def to_dict(self) -> dict[str, object]:
        """Return the content of `preprocessing.json`."""
        options = self.serialise_options()
        return {"format": PREPROCESSING_FORMAT, "method": ALGORITHM_VERSION, "settings": options}
