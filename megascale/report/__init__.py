"""Show a result as text, Markdown, HTML, JUnit or plots. Nothing is measured here."""
