"""Loading the models only when they are needed, and within any limit on memory."""

from typing import TYPE_CHECKING

from pipeline.analysis.explanation.subject import Subject
from pipeline.memory import import_scipy

if TYPE_CHECKING:
    from pipeline.analysis.explanation.explainer import Explainer


def explainer_of(subject: Subject) -> "Explainer":
    """Raises OutOfMemory."""
    import_scipy("optimize")
    from pipeline.analysis.explanation.explainer import Explainer

    return Explainer(subject)
