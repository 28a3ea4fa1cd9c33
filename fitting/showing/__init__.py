"""What shows a fit: text, tables, figures and the report."""
