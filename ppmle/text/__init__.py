"""Tables, numbers and wording, as text, HTML, Markdown and LaTeX."""
