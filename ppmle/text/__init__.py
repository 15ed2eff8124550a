"""Numbers, tables and wording, as terminal text, HTML, Markdown, LaTeX and CSV."""
