"""`report.html`: one file that works offline. The more campaigns there are, the less of each it carries."""

from pipeline.report.page.campaign import detail
from pipeline.report.page.document import render

__all__ = ["detail", "render"]
