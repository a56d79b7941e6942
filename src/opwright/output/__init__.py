"""Shows and stores results: tables, the style of plots, documents and files."""
