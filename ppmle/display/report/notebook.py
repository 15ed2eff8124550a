"""The path that ``report`` returns, which a notebook shows as the page itself."""

import html
from os import PathLike
from pathlib import Path


class ReportPath(Path):
    """A ``Path`` in every other way. Paths that are made from it are plain ones."""

    def with_segments(self, *segments: str | PathLike[str]) -> Path:  # type: ignore[override]
        return Path(*segments)

    def __repr__(self) -> str:
        return repr(Path(self))

    def _repr_html_(self) -> str | None:
        """The page goes into the notebook whole, since a server may not serve the file."""
        try:
            page = self.read_text(encoding="utf-8")
        except OSError:
            return None
        return (
            f"<p>The report is in <code>{html.escape(str(self))}</code>.</p>"
            f'<iframe sandbox title="The report" srcdoc="{html.escape(page)}" '
            'style="width: 100%; height: 45rem; border: 1px solid #d3d8de"></iframe>'
        )
