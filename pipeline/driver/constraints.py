"""The checks of a study's constraints that take a search, or a look at the user's files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pipeline.errors import InputError
from pipeline.study.base import shown, unknown
from pipeline.study.model import CampaignSpec


def require_room(spec: CampaignSpec) -> None:
    """Raise InputError if no run, or no first run, could keep the constraints on parameters."""
    texts = [constraint.text for constraint in spec.parameter_constraints]
    if not texts:
        return
    if _is_empty(spec, texts):
        for text in list(texts):  # Leave those that are at fault.
            others = [each for each in texts if each != text]
            if others and _is_empty(spec, others):
                texts = others
        raise InputError(
            f"campaign.constraints: no point was found that keeps {' and '.join(map(shown, texts))}, where "
            f"{_domains(spec, texts)}. Loosen a constraint, or change a range"
        )
    if spec.own_starts and _is_empty(spec.with_fixed(spec.own_starts), texts):
        starts = ", ".join(f"parameters.{name}.start = {shown(value)}" for name, value in spec.own_starts.items())
        raise InputError(f"{starts}: expected values that can keep campaign.constraints = {shown(texts)}")


def _is_empty(spec: CampaignSpec, texts: list[str]) -> bool:
    from pipeline.study.region import region_of  # It brings NumPy.

    search = spec.campaign.model_copy(update={"constraints": texts})
    return region_of(spec.model_copy(update={"campaign": search})).is_empty


def _domains(spec: CampaignSpec, texts: list[str]) -> str:
    names = {name for each in spec.parameter_constraints if each.text in texts for name in each.names}
    return ", and ".join(f"{name} is {spec.parameters[name].domain}" for name in sorted(names))


def doubtful_names(spec: CampaignSpec, files: Iterable[Path]) -> Iterator[str]:
    """Warnings of outputs that the user's code never mentions. It may build their names, so these are no errors."""
    names = spec.constrained_outputs - spec.experiment.pattern_names - {"score"}
    code = "".join(path.read_text(errors="replace") for path in files if names and path.suffix == ".py")
    for name in sorted(names):
        if code and name not in code:
            yield (
                f"campaign.constraints: {name} is taken for an output, but your Python files do not mention it. The "
                f"campaign fails after its first round if no run gives it. As a parameter, it is an "
                f"{unknown('name', name, spec.parameters)}"
            )
